#pragma once

#include <vistape/tensor/tensor.h>

// Ops that rescale each line along one axis. They keep the layout.
namespace vt {

Tensor softmax(const Tensor& x, int axis);
Tensor log_softmax(const Tensor& x, int axis);

/// x / max(sum of |x|, eps).
Tensor l1_normalize(const Tensor& x, int axis, double eps = 1e-12);
/// x / max(sqrt(sum of x^2), eps).
Tensor l2_normalize(const Tensor& x, int axis, double eps = 1e-12);

}  // namespace vt
