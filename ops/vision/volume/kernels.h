#pragma once

#include <vistape/tensor/tensor.h>

// Each takes two channels-last maps of one dtype, and the volume's shape.
namespace vt::detail {

Tensor concat_volume_reference(const Tensor& left, const Tensor& right, const Shape& shape);
Tensor concat_volume_by_functors(const Tensor& left, const Tensor& right, const Shape& shape);
Tensor correlation_volume_reference(const Tensor& left, const Tensor& right, const Shape& shape);
Tensor correlation_volume_by_functors(const Tensor& left, const Tensor& right, const Shape& shape);

}  // namespace vt::detail
