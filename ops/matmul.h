#pragma once

#include <vistape/tensor/tensor.h>

namespace vt {

struct MatmulOptions {
  /// Read b as [..., N, K], without copying it.
  bool transpose_b = false;
};

/// [..., M, K] x [..., K, N] -> [..., M, N]. Leading axes broadcast. A vector counts as one row on
/// the left and one column on the right, and that axis is dropped again.
Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options = {});

/// x [..., In], weight [Out, In], optional bias [Out] -> [..., Out].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

}  // namespace vt
