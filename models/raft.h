#pragma once

#include <optional>

#include <vistape/models/layers.h>
#include <vistape/models/model.h>

namespace vt {

struct RaftSmallOptions {
  /// How many times the flow is refined. It need not be the same in training and afterwards.
  int64_t iterations = 12;

  OptionFields fields() { return {{"iterations", &iterations}}; }
};

/// The small RAFT (Teed and Deng, 2020), with the tensor names of torchvision's raft_small.
class RaftSmall final : public Model {
 public:
  explicit RaftSmall(const Scope& scope, const RaftSmallOptions& options = {});

  /// Each iteration's flow, at full size. Images are from -1 to 1, with sides that 8 divides.
  std::vector<Tensor> outputs(const Tensor& first, const Tensor& second) const override;

 private:
  struct Bottleneck {
    Conv narrow, mix, widen;
    std::optional<Conv> shortcut;
  };
  struct Encoder {
    Encoder(const Scope& scope, int64_t out, bool with_norm);
    Tensor operator()(const Tensor& image) const;

    bool normalises;
    Conv enter;
    std::vector<Bottleneck> blocks;
    Conv leave;
  };
  class Gru;

  Tensor prepared(const Tensor& image) const override;
  Tensor loss_of(const std::vector<Tensor>& outputs, const Tensor& truth) const override;

  int64_t iterations_;
  Encoder features_, context_;
  Conv from_costs_, from_flow1_, from_flow2_, motion_;
  Conv update_, reset_, candidate_;
  Conv head1_, head2_;
};

}  // namespace vt
