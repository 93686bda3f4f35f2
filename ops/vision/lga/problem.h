#pragma once

#include <vistape/ops/support/op.h>

namespace vt::detail {

/// LGA's planar input, with batch and channels as one axis.
struct LgaVolume {
  int64_t count, depth, height, width;
  int radius;

  VT_HD int side() const { return 2 * radius + 1; }
  VT_HD int taps() const { return 3 * side() * side(); }
  VT_HD int64_t plane() const { return height * width; }
};

/// Recorded.
Tensor lga_reference(const LgaVolume& v, const Tensor& x, const Tensor& filters);

/// The transpose, applied to dy, is the gradient of x.
Tensor lga_filter(const LgaVolume& v, bool transposed, const Tensor& x, const Tensor& filters);
Tensor lga_filter_gradient(const LgaVolume& v, const Tensor& x, const Tensor& dy);

bool lga_cuda_handles(const LgaVolume& v, const Tensor& x);
/// Recorded.
Tensor lga_cuda(const LgaVolume& v, const Tensor& x, const Tensor& filters);

}  // namespace vt::detail
