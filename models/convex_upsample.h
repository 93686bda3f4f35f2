#pragma once

#include <vistape/tensor/tensor.h>

namespace vt::detail {

/// RAFT's learned upsampling of a field [N, C, H, W]: each fine pixel is a convex mix of its cell's
/// 3x3 neighbours, so edges stay sharp. `logits` is [N, 9 * factor^2, H, W], ordered (neighbour,
/// row, column). The border repeats, and values are not rescaled. The result is planar.
Tensor convex_upsample(const Tensor& field, const Tensor& logits, int64_t factor);

}  // namespace vt::detail
