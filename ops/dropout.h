#pragma once

#include <vistape/tensor/tensor.h>

// Both draw from the default generator, scale what they keep by 1 / (1 - probability), and return x
// unchanged unless `training`.
namespace vt {

/// Zeroes each element with the given probability.
Tensor dropout(const Tensor& x, double probability, bool training = true);
/// Zeroes each whole sample (axis 0) with the given probability.
Tensor stochastic_depth(const Tensor& x, double probability, bool training = true);

}  // namespace vt
