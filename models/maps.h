#pragma once

#include <vistape/models/layers.h>

// Steps on image-shaped tensors that several networks share.
namespace vt::detail {

inline int64_t shortfall(int64_t size, int64_t multiple) {
  return (multiple - size % multiple) % multiple;
}

inline constexpr double kLeak = 0.1;

/// The options, with the leaky ReLU that the flow and toy networks use.
inline ConvLayerOptions leaky(ConvLayerOptions options = {}) {
  options.activation = Activation::leaky_relu(kLeak);
  return options;
}

/// Repeats the bottom and right border until both sides are multiples.
Tensor padded_to_multiple(const Tensor& image, int64_t multiple);
/// The top left part; `row_axis` is followed by the column axis.
Tensor cropped(const Tensor& x, int64_t height, int64_t width, int row_axis = -2);

/// A row of one colour for images like these, made without waiting for the device. It broadcasts
/// much faster than a single pixel would.
Tensor per_colour(const Tensor& like, double red, double green, double blue);

}  // namespace vt::detail
