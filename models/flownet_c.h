#pragma once

#include <vistape/models/layers.h>
#include <vistape/models/model.h>

namespace vt {

/// FlowNetC (Dosovitskiy et al., 2015), with the tensor names of ClementPinard/FlowNetPytorch.
class FlowNetC final : public Model {
 public:
  explicit FlowNetC(const Scope& scope);

  /// flow2 to flow6, at 1/4 to 1/64 of the size, in full-size pixels divided by 20.
  std::vector<Tensor> outputs(const Tensor& first, const Tensor& second) const override;

 private:
  struct Refinement {
    Conv features, flow, predict;
  };

  Tensor prepared(const Tensor& image) const override;
  Tensor result_of(const std::vector<Tensor>& outputs) const override;
  Tensor loss_of(const std::vector<Tensor>& outputs, const Tensor& truth) const override;

  Conv conv1_, conv2_, conv3_, redirect_, conv3_1_;
  std::vector<std::pair<Conv, Conv>> contractions_;
  Conv predict6_;
  std::vector<Refinement> refinements_;
};

}  // namespace vt
