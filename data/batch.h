#pragma once

#include <vistape/tensor/tensor.h>

namespace vt {

enum class Task { flow, stereo, classes };

inline std::ostream& operator<<(std::ostream& out, Task task) {
  constexpr const char* kNames[] = {"flow", "stereo", "classification"};
  return out << kNames[static_cast<int>(task)];
}

/// Images are RGB [N, 3, H, W] from 0 to 1. The truth is flow [N, 2, H, W] or the first image's
/// disparity [N, H, W], with NaN where unknown; or i64 labels [N], with no second image.
struct Batch {
  Tensor first, second, truth;
};

namespace detail {

/// Gives a pair of floats an ordinary contrast if it spans few of many levels, as 10 bits of 16 or
/// a thermal camera's band do, and returns whether it did. In 8 bits, that would only spread noise.
bool spread_levels(Tensor& first, Tensor& second);

/// An image converted to `options`, from 0 to 1: u8 is scaled.
Tensor unit_range(std::string_view op, const Tensor& image, const TensorOptions& options);

inline Shape truth_shape(Task task, const Shape& images) {
  if (task == Task::classes) return {images[0]};
  return task == Task::flow ? images.with(1, 2) : Shape{images[0], images[2], images[3]};
}

}  // namespace detail
}  // namespace vt
