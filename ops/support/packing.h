#pragma once

#include <vistape/ops/layout.h>
#include <vistape/ops/support/derived.h>
#include <vistape/ops/support/op.h>

// On a GPU, zero channels that fill the last 16 bytes can cost far less than working without packs.
namespace vt::detail {

/// `channels` rounded up to whole packs, or to a wider `multiple`, where tuned kernels run.
inline int64_t packed_size(Device device, DType dtype, int64_t channels, int64_t multiple = 1) {
  return channels + (may_tune(device, dtype)
                         ? shortfall(channels, std::max(multiple, 16 / size_of(dtype)))
                         : 0);
}

/// With zeros added to, or elements cut from, the end of an axis. Undefined stays undefined.
inline Tensor fitted(const Tensor& x, int axis, int64_t size) {
  if (!x.defined() || x.size(axis) == size) return x;
  return x.size(axis) > size ? slice(x, axis, 0, size) : joined({x}, axis, size);
}

inline Tensor fitted_weight(const Tensor& weight, int axis, int64_t size) {
  if (!weight.defined() || weight.size(axis) == size) return weight;
  return derived_once({weight}, text("fitted ", axis, " ", size),
                      [&] { return fitted(weight, axis, size); });
}

}  // namespace vt::detail
