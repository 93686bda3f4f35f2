#pragma once

#include <vistape/tensor/tensor.h>

// The fixed transforms of what a cascade reads.
namespace vt::detail {

/// Eight channels from a channels-last RGB image: its colours; its detail at unit contrast within
/// 5x5 pixels, which lighting hardly changes; that contrast; and ones, which mark the frame.
Tensor with_local_detail(const Tensor& image);

/// How a planar field differs from itself 1, 3 and 9 pixels away, in eight directions, on a log
/// scale. A cell never sees the field itself, so it treats large motions like small ones.
/// With `rest`, a channel for each axis follows, which tells a slight motion from none, and fades.
Tensor contrasts(const Tensor& field, int rings, bool rest, DType dtype);

/// The flow from each cell of `a` to its best match anywhere in `b`. A soft one has gradients, but
/// falls between the copies of a repeated pattern.
Tensor global_matches(const Tensor& a, const Tensor& b, bool is_soft);

/// The commonest of those, [N, 2, 1, 1], if many agree and it is over two cells; else zero.
Tensor far_shift(const Tensor& matches);

}  // namespace vt::detail
