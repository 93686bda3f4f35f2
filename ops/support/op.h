#pragma once

#include <vistape/engine/graph.h>
#include <vistape/engine/profiler.h>
#include <vistape/ops/checks.h>
#include <vistape/tensor/backend/copy.h>
#include <vistape/tensor/launch.h>
#include <vistape/tensor/pack.h>

// What ops are made with.
namespace vt::detail {

/// The dtype in which a matrix op runs: bf16 if a factor is, or under mixed precision.
inline DType factor_dtype(std::string_view op, const Tensor& a, const Tensor& b) {
  const DType widest = float_inputs(op, {a, b});
  const bool mixed =
      mode().precision == Precision::bf16 || a.dtype() == DType::bf16 || b.dtype() == DType::bf16;
  return mixed && widest != DType::f64 ? DType::bf16 : widest;
}

inline int64_t shortfall(int64_t size, int64_t multiple) {
  return (multiple - size % multiple) % multiple;
}

/// gather, in the name of `op`, a literal. `indices` broadcast to `shape`, which is the result's.
Tensor picked(const char* op, const Tensor& x, int axis, const Tensor& indices, const Shape& shape);

/// What `view` picks from a planar x [N, C, ...], maybe many times. Its first two axes are x's.
Tensor strided(const char* op, const Tensor& x, const View& view);

/// permute, for an op's own use: wherever it can, the result is x's very memory, as with reshape.
Tensor permuted(const Tensor& x, const Ints& order, bool may_alias = true);

/// concat, with zeros after the parts up to a multiple.
Tensor joined(const std::vector<Tensor>& parts, int axis, int64_t multiple);

}  // namespace vt::detail
