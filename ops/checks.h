#pragma once

#include <vistape/tensor/tensor.h>

// Checks of an op's arguments. Each throws in the name of `op`.
namespace vt {

/// `pattern` spells the expected axes, such as "[N, C, H, W]".
inline void require_rank(std::string_view op, std::string_view name, const Tensor& x, int rank,
                         std::string_view pattern) {
  require(x.defined(), op, name, " is undefined");
  require(x.rank() == rank, op, name, " must be ", pattern, ", got ", x.shape());
}

/// Passes an undefined tensor, as for an optional argument.
inline void require_shape(std::string_view op, std::string_view name, const Tensor& x,
                          const Shape& shape) {
  if (!x.defined()) return;
  require(x.shape() == shape, op, name, " must have shape ", shape, ", got ", x.shape());
}

/// Checks that the defined tensors are floats on one device, and returns their widest dtype.
inline DType float_inputs(std::string_view op, const std::vector<Tensor>& inputs) {
  require_same_device(op, inputs);
  DType widest = DType::bf16;
  for (const Tensor& input : inputs) {
    if (!input.defined()) continue;
    require(is_float(input.dtype()), op, "needs f32, f64 or bf16, got ", input.dtype(),
            "; convert with to(x, DType::f32)",
            input.dtype() == DType::u8 ? ", and divide an image's bytes by 255" : "");
    widest = std::max(widest, input.dtype());
  }
  return widest;
}

inline constexpr int64_t kLargestOption = int64_t{1} << 20;

inline void require_option(std::string_view op, std::string_view name, int64_t value,
                           int64_t least) {
  require(value >= least && value <= kLargestOption, op, name, " must be from ", least, " to ",
          kLargestOption, ", got ", value);
}

/// An option given once or per axis, as one value per axis, each at least `least`.
inline Ints per_axis(std::string_view op, std::string_view name, const Ints& given, int axes,
                     int64_t least) {
  require(given.rank() == 1 || given.rank() == axes, op, name, " takes one value or ", axes,
          ", got ", given);
  Ints values;
  for (int axis = 0; axis < axes; ++axis) {
    values.push_back(given[given.rank() == 1 ? 0 : axis]);
    require_option(op, name, values[axis], least);
  }
  return values;
}

}  // namespace vt
