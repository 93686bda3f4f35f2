#pragma once

#include <vistape/tensor/tensor.h>

namespace vt::detail {

/// Records the volume of two channels-last maps of one dtype: their products, or both side by side.
using VolumeKernel = Tensor(std::string_view op, bool multiplies, const Tensor& left,
                            const Tensor& right, const Shape& shape);
VolumeKernel volume_reference, volume_by_functors;

}  // namespace vt::detail
