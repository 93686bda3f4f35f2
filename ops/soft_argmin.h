#pragma once

#include <optional>

#include <vistape/tensor/tensor.h>

namespace vt {

struct SoftArgminOptions {
  /// If set, the cost is read as if resized linearly to this many disparities, with no storage.
  std::optional<int64_t> disparities = {};
};

/// Disparity regression: cost [N, D, H, W] -> [N, H, W], the mean of 0 ... D - 1 under
/// softmax(-cost). The result is f32 for a bf16 cost.
Tensor soft_argmin(const Tensor& cost, const SoftArgminOptions& options = {});

/// GA-Net's regression, for weights of either sign: [N, D, H, W] -> [N, H, W], the sum over d of
/// d * l1_normalize(weights, 1). The result is f32 for bf16 weights.
Tensor mean_level(const Tensor& weights);

}  // namespace vt
