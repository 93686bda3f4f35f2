#pragma once

#include <vistape/tensor/tensor.h>

namespace vt {

enum class Interpolation {
  nearest,  ///< Output o copies input floor(o * in / out).
  linear,   ///< Bilinear for images and trilinear for volumes; it does not blur before shrinking.
  cubic,    ///< From four inputs along each axis, with a = -0.75; it can overshoot.
};

struct ResizeOptions {
  Interpolation mode = Interpolation::linear;
  /// Line up the centres of the corner pixels, instead of their outer edges.
  bool align_corners = false;
};

/// Resizes the spatial axes of x [N, C, ...] to `size`. Keeps the layout.
Tensor resize(const Tensor& x, const Ints& size, const ResizeOptions& options = {});

/// Resizes flow [N, 2, H, W] to {rows, columns}, and scales its vectors to the new pixels.
Tensor resize_flow(const Tensor& flow, const Ints& size);

/// RAFT's learned upsampling of a field [N, C, H, W]: each fine pixel is a convex mix of its cell's
/// 3x3 neighbours, so edges stay sharp. `logits` is [N, 9 * factor^2, H, W], ordered (neighbour,
/// row, column). The border repeats, and values are not rescaled: give it `flow * factor`.
Tensor convex_upsample(const Tensor& field, const Tensor& logits, int64_t factor);

}  // namespace vt
