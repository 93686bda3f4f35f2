#pragma once

#include <vistape/models/layers.h>
#include <vistape/models/model.h>

namespace vt {

struct GaNetToyOptions {
  /// Rounded up to a multiple of 8. No weight depends on it, so it can change after training.
  int64_t max_disparity = 64;
  /// False puts plain convolution in the place of SGA and leaves out LGA, to show what they add.
  bool aggregation = true;
  /// The channels at half size; a multiple of 4.
  int64_t width = 16;

  OptionFields fields() {
    return {{"max_disparity", &max_disparity}, {"aggregation", &aggregation}, {"width", &width}};
  }
};

///   images -> features -> volume at 1/4 -> hourglass -> SGA -> costs at 1/2 -> LGA -> soft-argmin
class GaNetToy final : public Model {
 public:
  explicit GaNetToy(const Scope& scope, const GaNetToyOptions& options = {});

  /// The costs [N, D, H, W] at 1/4 and at 1/2 of the size, and the disparity.
  std::vector<Tensor> outputs(const Tensor& left, const Tensor& right) const override;

 private:
  struct Parts;

  Tensor prepared(const Tensor& image) const override;
  Tensor loss_of(const std::vector<Tensor>& outputs, const Tensor& truth) const override;

  std::shared_ptr<const Parts> parts_;
};

}  // namespace vt
