#pragma once

#include <cmath>
#include <optional>

#include <vistape/ops/arithmetic.h>
#include <vistape/ops/layout.h>

namespace vt::detail {

/// Two operands as tensors of one dtype: a float one, or `whole` for integers.
struct Operands {
  Tensor a, b;
  DType result;

  /// `device` is for when both are plain numbers.
  Operands(std::string_view op, const Operand& first, const Operand& second,
           DType whole = DType::i64, std::optional<Device> device = {}) {
    const Tensor& like = first.tensor.defined() ? first.tensor : second.tensor;
    require(like.defined() || device.has_value(), op, "at least one operand must be a tensor");
    require_same_device(op, {first.tensor, second.tensor});
    result = like.defined() ? like.dtype() : DType::f32;
    for (const Operand* operand : {&first, &second}) {
      if (operand->tensor.defined()) {
        result = std::max(result, operand->tensor.dtype());
      } else if (!operand->is_whole && !is_float(result)) {
        result = DType::f32;
      } else if (result == DType::u8) {
        result = DType::i64;  // So that 2 * mask - 1 does not wrap round.
      }
    }
    const TensorOptions work{like.defined() ? like.device() : device.value_or(Device()),
                             is_float(result) ? result : whole};
    for (const double number : {first.number, second.number})
      require(is_float(result) || std::abs(number) < 0x1p53, op,
              "a plain whole number must be under 2^53, got ", number,
              "; pass it as a tensor, by from_values<int64_t>");
    a = first.tensor.defined() ? to(first.tensor, work.dtype) : full({}, first.number, work);
    b = second.tensor.defined() ? to(second.tensor, work.dtype) : full({}, second.number, work);
  }
};

}  // namespace vt::detail
