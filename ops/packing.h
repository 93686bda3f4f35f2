#pragma once

#include <vistape/engine/graph.h>
#include <vistape/ops/layout.h>
#include <vistape/tensor/mode.h>

// On a GPU, adding zero channels to fill the last 16 bytes can cost far less than working without
// packs.
namespace vt::detail {

/// Packs that are scattered are no wider than one atomic of f32. With wider ones, each instruction
/// would touch only half of every sector.
inline constexpr int kScatterWidth = 4;

/// How many channels to add; 0 where tuned kernels do not run.
inline int64_t missing_from_pack(Device device, DType dtype, int64_t channels) {
  return may_tune(device, dtype) ? -channels & (16 / size_of(dtype) - 1) : 0;
}

inline Tensor lengthened(const Tensor& x, int axis, int64_t zeros_added) {
  if (zeros_added == 0 || !x.defined()) return x;
  return concat({x, zeros(x.shape().with(axis, zeros_added), x.options(x.layout()))}, axis);
}

inline Tensor lengthened_weight(const Tensor& weight, int axis, int64_t zeros_added) {
  return rearranged_weight([&] { return lengthened(weight, axis, zeros_added); });
}

}  // namespace vt::detail
