#pragma once

#include <vistape/tensor/tensor.h>

// Swin's ops, on maps [N, H, W, C] whose sides are multiples of the window.
namespace vt {

struct WindowOptions {
  int64_t window = 7;
  /// The block's shift, from 0 to window - 1, for all three ops.
  int64_t shift = 0;
};

/// Rolls the map up and left by the shift, and cuts it into [N * windows, window, window, C].
Tensor window_partition(const Tensor& x, const WindowOptions& options);
/// The inverse of window_partition.
Tensor window_merge(const Tensor& windows, int64_t height, int64_t width,
                    const WindowOptions& options);

/// Attention within shifted windows: qkv [N, H, W, 3C], ordered (q|k|v, head, channel), and
/// bias_table [(2 * window - 1)^2, heads] -> [N, H, W, C]. Tokens that only the roll brought
/// together get -100 added to their score.
Tensor window_attention(const Tensor& qkv, const Tensor& bias_table, int64_t heads,
                        const WindowOptions& options);

}  // namespace vt
