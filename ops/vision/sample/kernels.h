#pragma once

#include <vistape/ops/sample.h>

namespace vt::detail {

Tensor warp_reference(const Tensor& x, const Tensor& flow, const WarpOptions& options);
Tensor warp_by_functors(const Tensor& x, const Tensor& flow, const WarpOptions& options);
Tensor resample2d_reference(const Tensor& x, const Tensor& flow, const Resample2dOptions& options);
Tensor resample2d_by_functors(const Tensor& x, const Tensor& flow,
                              const Resample2dOptions& options);

}  // namespace vt::detail
