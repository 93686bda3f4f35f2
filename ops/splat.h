#pragma once

#include <vistape/tensor/tensor.h>

// Forward warps: pixel (y, x) of the image [N, C, H, W] lands at (y + dy, x + dx), and is shared
// bilinearly among the four pixels there. The flow is [N, 2, H, W] = (dx, dy) in pixels. What lands
// outside, or at NaN, is dropped. The result has the image's shape, and is channels-last.
namespace vt {

/// The sum of what lands on each pixel, each times its `weight` [N, 1, H, W] if there is one.
Tensor forward_warp(const Tensor& x, const Tensor& flow, const Tensor& weight = {});

/// A pixel's weight: none, 1, its metric, or the exponential of that.
enum class SplatMode { sum, average, linear, softmax };

/// Niklaus and Liu's splatting: forward_warp, divided by the weights that land there plus 1e-7. The
/// first two modes take no metric, and a sum is not divided.
Tensor softmax_splat(const Tensor& x, const Tensor& flow, const Tensor& metric,
                     SplatMode mode = SplatMode::softmax);

}  // namespace vt
