#pragma once

#include <vistape/tensor/tensor.h>

// The fixed transforms of what a cascade reads.
namespace vt::detail {

/// Eight channels from a channels-last RGB image: its colours; its detail at unit contrast within
/// 5x5 pixels, which lighting hardly changes; that contrast; and ones, which mark the frame.
Tensor with_local_detail(const Tensor& image);

/// How a planar field differs from itself 1, 3 and 9 pixels away, in eight directions, on a log
/// scale. A cell never sees the field itself, so it treats large motions like small ones.
Tensor contrasts(const Tensor& field, int rings, DType dtype);

}  // namespace vt::detail
