#pragma once

#include <vistape/tensor/tensor.h>

// Pooling of [N, C] and 1 to 3 spatial axes. Results are channels-last.
namespace vt {

struct PoolingOptions {
  /// The kernel size if left empty.
  Ints stride = {};
  /// At most half the kernel size.
  Ints padding = 0;
  /// Whether avg_pool counts the padding as zeros, or leaves it out.
  bool count_include_pad = true;
};

/// The first of equal maxima gets the gradient. NaN wins.
Tensor max_pool(const Tensor& x, const Ints& kernel_size, const PoolingOptions& options = {});
Tensor avg_pool(const Tensor& x, const Ints& kernel_size, const PoolingOptions& options = {});

/// Pools to `size`: output o is the mean from floor(o * in / out) up to ceil((o + 1) * in / out).
Tensor adaptive_avg_pool(const Tensor& x, const Ints& size);

}  // namespace vt
