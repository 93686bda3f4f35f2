#pragma once

#include <vistape/models/model.h>

namespace vt {

struct GaNet11Options {
  /// Rounded up to a multiple of 12. No weight depends on it.
  int64_t max_disparity = 192;

  OptionFields fields() { return {{"max_disparity", &max_disparity}}; }
};

/// GA-Net-11 (Zhang et al., 2019), with the tensor names of feihuzhang/GANet.
class GaNet11 final : public Model {
 public:
  explicit GaNet11(const Scope& scope, const GaNet11Options& options = {});

  /// disp0 and disp1, for sides that are multiples of 48.
  std::vector<Tensor> outputs(const Tensor& left, const Tensor& right) const override;

 private:
  struct Parts;

  Tensor prepared(const Tensor& image) const override;
  Tensor loss_of(const std::vector<Tensor>& outputs, const Tensor& truth) const override;

  std::shared_ptr<const Parts> parts_;
};

}  // namespace vt
