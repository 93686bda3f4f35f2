#pragma once

#include <vistape/ops/sliding.h>

namespace vt::detail {

/// What both public correlations reduce to. Displacement i along an axis is
/// (i - (count - 1) / 2) * step pixels. All tensors are channels-last.
struct CorrelationProblem {
  struct Search {
    int64_t count, step;
    VT_HD int64_t shift(int64_t i) const { return (i - (count - 1) / 2) * step; }
  };

  Sliding window;  ///< Its padding may be negative.
  Search rows, columns;
  int64_t channels;
  double scale;
  bool multiply;

  VT_HD int64_t displacements() const { return rows.count * columns.count; }
  Shape output_shape() const { return window.shape(displacements(), &Sliding::Axis::out); }
};

bool correlation_cuda_handles(const CorrelationProblem& problem, const Tensor& a);
Tensor correlation_cuda(const CorrelationProblem& problem, const Tensor& first,
                        const Tensor& second);
/// The gradient of one map, given the other.
Tensor correlation_gradient_cuda(const CorrelationProblem& problem, bool of_b, const Tensor& other,
                                 const Tensor& dy);

}  // namespace vt::detail
