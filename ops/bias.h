#pragma once

#include <vistape/tensor/tensor.h>

namespace vt::detail {

/// Adds `bias` [C], if it is defined, to a fresh result whose innermost axis in memory has size C.
void add_bias(const Tensor& y, const Tensor& bias);

/// The sum over all but the innermost `channels` of memory, in f32 or f64: a bias's gradient.
Tensor sum_by_channel(const Tensor& dy, int64_t channels);

}  // namespace vt::detail
