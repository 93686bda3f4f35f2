#pragma once

#include <array>

#include <vistape/engine/graph.h>

namespace vt::detail {

/// One direction of SGA over channels-last volumes. All four are the same walk with other strides.
struct SgaScan {
  int direction;  ///< down, up, right, left
  int64_t batch, channels, depth, lines, steps;
  int64_t plane;  ///< The elements of one disparity or guide weight of one sample.
  int64_t first, line_stride, step_stride;

  static SgaScan of(const Shape& volume, int direction) {
    const int64_t channels = volume[1];
    const int64_t row = volume[4] * channels;
    const bool vertical = direction < 2;
    const bool reversed = direction % 2 == 1;
    const int64_t steps = volume[vertical ? 3 : 4];
    const int64_t stride = vertical ? row : channels;
    return {direction,
            volume[0],
            channels,
            volume[2],
            volume[vertical ? 4 : 3],
            steps,
            volume[3] * row,
            reversed ? (steps - 1) * stride : 0,
            vertical ? channels : row,
            reversed ? -stride : stride};
  }
};

inline constexpr int kSgaWeights = 5;

using SgaGuides = std::array<Tensor, 4>;

struct SgaResult {
  Tensor y;
  Backward backward;  ///< For x and then the guides.
};

/// All tensors are channels-last, and of one dtype.
SgaResult sga_reference(const Tensor& x, const SgaGuides& guides);

/// For f32.
Tensor sga_inference_on_cpu(const Tensor& x, const SgaGuides& guides);

bool sga_cuda_handles(const Tensor& x);
SgaResult sga_cuda(const Tensor& x, const SgaGuides& guides, bool for_backward);

}  // namespace vt::detail
