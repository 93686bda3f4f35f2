#pragma once

#include <vistape/ops/support/sliding.h>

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

/// Recorded.
Tensor correlation_reference(std::string_view op, const CorrelationProblem& p, const Tensor& a,
                             const Tensor& b);

Tensor correlation_costs(const CorrelationProblem& p, const Tensor& a, const Tensor& b);
/// The gradient of one map, which is b if `of_b`.
Tensor correlation_gradient(const CorrelationProblem& p, bool of_b, const Tensor& mine,
                            const Tensor& other, const Tensor& dy);

/// Recorded. The sums over each place of the window, of costs for every input pixel.
Tensor box_sums(std::string_view op, const Sliding& window, const Tensor& costs);

// The GPU's kernels give costs for every input pixel, and take channels in whole packs.

bool correlation_cuda_handles(const CorrelationProblem& p, const Tensor& a);
Tensor correlation_cuda(const CorrelationProblem& p, const Tensor& a, const Tensor& b);
void correlation_gradients_cuda(const CorrelationProblem& p, const Tensor& a, const Tensor& b,
                                const Tensor& dy, Gradients& grads);

bool distance_cuda_handles(const CorrelationProblem& p, const Tensor& a);
Tensor distance_cuda(const CorrelationProblem& p, const Tensor& a, const Tensor& b);
Tensor distance_gradient_cuda(const CorrelationProblem& p, bool of_b, const Tensor& mine,
                              const Tensor& other, const Tensor& dy);

}  // namespace vt::detail
