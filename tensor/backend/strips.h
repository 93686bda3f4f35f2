#pragma once

#include <vistape/tensor/tensor.h>

// Copies between a tensor and consecutive strips of one of its axes. A GPU moves several strips in
// one launch. Nothing here is recorded.
namespace vt::detail {

/// `part` has the dtype of the whole, and `size` along the axis. Where it is undefined, joining
/// writes zeros and cutting skips.
struct Strip {
  Tensor part;
  int64_t size;
};

/// To cut, the parts must have the layout of the whole.
enum class Way { join, cut };
void move_strips(Way way, const Tensor& whole, int axis, const std::vector<Strip>& strips);

}  // namespace vt::detail
