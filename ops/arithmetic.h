#pragma once

#include <vistape/tensor/tensor.h>

// Elementwise ops on two or three operands. They broadcast as in NumPy, and the result has the
// widest of their dtypes. Integers are exact, but for pow, which works in f64.
namespace vt {

/// A tensor, or a plain number that takes the dtype and device of the tensor beside it.
struct Operand {
  Operand(Tensor value) : tensor(std::move(value)) { detail::state_of(tensor); }
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  Operand(T value) : number(static_cast<double>(value)), is_whole(std::is_integral_v<T>) {}

  Tensor tensor;
  double number = 0;
  bool is_whole = false;
};

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
/// Integers divide to f32.
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator-(const Tensor& x);
Tensor pow(const Operand& base, const Operand& exponent);
/// At a tie each side gets half the gradient. NaN wins.
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);
/// The angle of (x, y), from -pi to pi. Its gradient at the origin is zero.
Tensor atan2(const Operand& y, const Operand& x);

/// `a += b` is `a = a + b`: other handles to the old tensor keep its values.
inline Tensor& operator+=(Tensor& a, const Operand& b) { return a = a + b; }
inline Tensor& operator-=(Tensor& a, const Operand& b) { return a = a - b; }
inline Tensor& operator*=(Tensor& a, const Operand& b) { return a = a * b; }
inline Tensor& operator/=(Tensor& a, const Operand& b) { return a = a / b; }

/// Comparisons and logic give u8 masks of 0 and 1, with no gradient. Any non-zero value is true.
Tensor operator<(const Operand& a, const Operand& b);
Tensor operator>(const Operand& a, const Operand& b);
Tensor operator<=(const Operand& a, const Operand& b);
Tensor operator>=(const Operand& a, const Operand& b);
Tensor equal(const Operand& a, const Operand& b);
Tensor not_equal(const Operand& a, const Operand& b);
Tensor operator&(const Tensor& a, const Tensor& b);
Tensor operator|(const Tensor& a, const Tensor& b);
Tensor logical_not(const Tensor& x);

/// `a` where `condition` is non-zero, else `b`. The side not chosen gets a zero gradient.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);

}  // namespace vt
