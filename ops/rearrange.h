#pragma once

#include <vistape/ops/layout.h>

// Ops that move the pixels of images about. They take every dtype.
namespace vt {

/// Moves elements `shifts[i]` places up along `axes[i]`; those that fall off come round again.
Tensor roll(const Tensor& x, const Ints& shifts, const Ints& axes);

/// Each option is one value, or {rows, columns}.
struct UnfoldOptions {
  Ints stride = 1;
  Ints padding = 0;
  Ints dilation = 1;
};

/// The patches of x [N, C, H, W] as columns: [N, C * kernel rows * kernel columns, patches].
Tensor unfold(const Tensor& x, const Ints& kernel_size, const UnfoldOptions& options = {});

/// [N, C * factor^2, H, W] -> [N, C, H * factor, W * factor].
Tensor pixel_shuffle(const Tensor& x, int64_t factor);

/// Pads the ends of the last two axes until both are multiples.
Tensor pad_to_multiple(const Tensor& x, int64_t multiple,
                       const PadOptions& options = {PadMode::replicate});

}  // namespace vt
