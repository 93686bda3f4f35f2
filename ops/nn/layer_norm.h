#pragma once

#include <vistape/ops/nn/affine.h>

namespace vt::detail {

template <class A>
struct alignas(2 * sizeof(A)) RowStatistics {
  A mean, scale;
  template <int V>
  VT_HD Pack<A, V> standardized(Pack<A, V> values) const {
    for (int i = 0; i < V; ++i) values[i] = (values[i] - mean) * scale;
    return values;
  }
};

/// Memory is seen as [rows, channels].
struct RowNorm {
  Tensor x;
  Affine affine;
  Tensor statistics;  ///< RowStatistics, which forward writes.
  int64_t rows, channels;
};

/// Whether the two below take such rows.
bool layer_norm_fits_cuda(const RowNorm& norm);
void layer_norm_cuda(const RowNorm& norm, double eps, const Tensor& y);
/// Adds the gradient to dx. Returns parts of the gradients of the
/// weight and the bias, as a table of TwoSums with a column for each pack.
Tensor layer_norm_backward_cuda(const RowNorm& norm, const Tensor& dy, const Tensor& dx);

}  // namespace vt::detail
