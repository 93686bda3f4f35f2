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

}  // namespace vt::detail
