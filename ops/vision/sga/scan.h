#pragma once

#include <array>

#include <vistape/engine/graph.h>

namespace vt::detail {

/// One direction of SGA over channels-last volumes. All four are the same walk with other strides.
struct SgaScan {
  int direction;  ///< down, up, right, left
  int64_t batch, channels, depth, height, width;
  bool is_vertical = direction < 2, is_reversed = direction % 2 == 1;
  int64_t lines = is_vertical ? width : height, steps = is_vertical ? height : width;
  int64_t plane =
      height * width * channels;  ///< The elements of a disparity or weight of a sample.
  int64_t line_stride = (is_vertical ? 1 : width) * channels;
  int64_t step_stride = (is_reversed ? -1 : 1) * (is_vertical ? width : 1) * channels;
  int64_t first = is_reversed ? (1 - steps) * step_stride : 0;

  static SgaScan of(const Shape& s, int direction) {
    return {direction, s[0], s[1], s[2], s[3], s[4]};
  }
};

inline constexpr int kSgaWeights = 5;

using SgaGuides = std::array<Tensor, 4>;

struct SgaResult {
  Tensor y;
  Backward backward;  ///< For x and then the guides.
};

// All tensors are channels-last, and of one dtype. The reference takes f32 or f64.
SgaResult sga_reference(const Tensor& x, const SgaGuides& guides, bool for_backward);
SgaResult sga_cuda(const Tensor& x, const SgaGuides& guides, bool for_backward);
bool sga_cuda_handles(const Tensor& x);

}  // namespace vt::detail
