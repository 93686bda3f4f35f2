#pragma once

#include <vistape/tensor/tensor.h>

namespace vt::detail {

/// Adds `bias` [C], if it is defined, to a fresh result whose innermost axis in memory has size C.
void add_bias(const Tensor& y, const Tensor& bias);

/// The sum over all but the innermost `channels` of memory, in f32 or f64.
Tensor bias_gradient(const Tensor& dy, int64_t channels);

}  // namespace vt::detail
