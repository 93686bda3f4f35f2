#pragma once

#include <vistape/tensor/tensor.h>

namespace vt::detail {

/// Pools truth [N, C, H, W] to ever coarser maps, each from the one before. Nothing is recorded.
class TruthPyramid {
 public:
  /// The truth counts as extended, with unknown pixels, to the given size.
  TruthPyramid(const Tensor& truth, int64_t height, int64_t width);
  /// Each cell's mean of the known truth that it covers; NaN if there is none. `height` divides
  /// that of the call before.
  Tensor at(int64_t height);

 private:
  int64_t height_, width_;
  Tensor means_;
  Tensor counts_;  // Of the known pixels behind each mean; undefined while that is the truth.
};

}  // namespace vt::detail
