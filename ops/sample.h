#pragma once

#include <optional>

#include <vistape/ops/layout.h>
#include <vistape/ops/resize.h>

// Backward warps: output pixel (y, x) reads the image [N, C, H, W] at (y + dy, x + dx). The flow is
// [N, 2, H', W'] = (dx, dy) in pixels and is used in f32 or better; the result is [N, C, H', W'],
// channels-last. A NaN in the flow gives NaN at that pixel, and no gradients from it.
namespace vt {

struct WarpOptions {
  WarpPadding padding = WarpPadding::border;
};

/// Bilinear.
Tensor warp(const Tensor& x, const Tensor& flow, const WarpOptions& options = {});

struct GridSampleOptions {
  Interpolation mode = Interpolation::linear;
  WarpPadding padding = WarpPadding::zeros;
  /// Whether -1 and 1 are the centres of the corner pixels, instead of their outer edges.
  bool align_corners = false;
};

/// The same by a grid [N, H', W', 2] of places (x, y), where the image spans -1 to 1. A volume
/// [N, C, D, H, W] takes [N, D', H', W', 3] of (x, y, z), and is not read by cubics.
Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options = {});

struct Resample2dOptions {
  /// Even.
  int64_t kernel_size = 4;
  int64_t dilation = 1;
  /// If not set, sigma is a third channel of the flow, and has a gradient.
  std::optional<double> sigma = {};
};

/// A Gaussian-weighted mean of kernel_size^2 taps, clamped to the border; for sigma 0, the nearest.
Tensor resample2d(const Tensor& x, const Tensor& flow, const Resample2dOptions& options = {});

}  // namespace vt
