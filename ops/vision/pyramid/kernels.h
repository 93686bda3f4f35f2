#pragma once

#include <vistape/ops/correlation_pyramid.h>

// Each takes two maps in f32 or f64, and gives the lookup for places of that dtype.
namespace vt::detail {

inline constexpr int kMostLevels = 12;
using LookUp = std::function<Tensor(const Tensor& places)>;

LookUp pyramid_reference(const Tensor& a, const Tensor& b,
                         const CorrelationPyramidOptions& options);
LookUp pyramid_by_functors(const Tensor& a, const Tensor& b,
                           const CorrelationPyramidOptions& options, DType result);

}  // namespace vt::detail
