#pragma once

#include <vistape/tensor/tensor.h>

// Cost volumes between two maps [N, C, H, W] of one shape. Both are zero outside.
namespace vt {

struct CorrelationOptions {
  int64_t pad_size = 0;
  /// Odd.
  int64_t kernel_size = 1;
  int64_t max_displacement = 0;
  /// Between output pixels.
  int64_t stride1 = 1;
  /// Between displacements.
  int64_t stride2 = 1;
  /// False compares by absolute difference instead of by product.
  bool corr_multiply = true;
};

/// FlowNet's layer: [N, (2r + 1)^2, H', W'], channels-last, with r = max_displacement / stride2.
/// Each value is a mean over the kernel and the channels. pad_size = max_displacement and a kernel
/// of 1 keep the map's size.
Tensor correlation(const Tensor& a, const Tensor& b, const CorrelationOptions& options);

/// Each option is one value, or {rows, columns}.
struct SpatialCorrelationOptions {
  Ints kernel_size = 1;
  /// How many displacements.
  Ints patch_size = 1;
  Ints stride = 1;
  Ints padding = 0;
  Ints dilation = 1;
  /// Between displacements.
  Ints dilation_patch = 1;
};

/// The correlation sampler: [N, patch rows, patch columns, H', W'] of sums, not means.
Tensor spatial_correlation(const Tensor& a, const Tensor& b,
                           const SpatialCorrelationOptions& options);

}  // namespace vt
