#include <vistape/ops/arithmetic.h>
#include <vistape/ops/basic/operands.h>
#include <vistape/ops/pointwise.h>

namespace vt {
namespace {

using namespace detail;

struct Affine {
  double scale, shift;
  template <class T>
  VT_HD T operator()(T x) const {
    return x * T(scale) + T(shift);
  }
};

struct DivideBy {
  double divisor;
  template <class T>
  VT_HD T operator()(T x) const {
    return x / T(divisor);
  }
};

struct AddScaled {
  static constexpr bool kTakesIntegers = true;
  float scale;
  VT_HD auto operator()(auto a, auto b) const { return a + decltype(b)(scale) * b; }
};

struct Multiply {
  static constexpr bool kTakesIntegers = true;
  VT_HD auto operator()(auto a, auto b) const { return a * b; }
};

struct Divide {
  VT_HD auto operator()(auto a, auto b) const { return a / b; }
};

struct Power {
  VT_HD auto operator()(auto base, auto exponent) const { return pow(base, exponent); }
};

// By squaring, so it is exact, or wraps round as a product does. Fractions are cut to 0.
struct WholePower {
  static constexpr bool kTakesIntegers = true;
  VT_HD int64_t operator()(int64_t base, int64_t exponent) const {
    uint64_t result = exponent >= 0 || base == 1 || base == -1 ? 1 : 0, factor = base;
    for (uint64_t left = exponent; left != 0; left /= 2, factor *= factor)
      if (left % 2 == 1) result *= factor;
    return static_cast<int64_t>(result);
  }
};

struct FixedPower {
  double exponent;
  VT_HD auto operator()(auto base) const { return pow(base, exponent); }
};

struct Angle {
  VT_HD auto operator()(auto y, auto x) const { return atan2(y, x); }
};

// `sign` is 1 for the maximum and -1 for the minimum. Choosing between numbers, and not between
// whole duals, lets the CPU's loop vectorise.
struct Extreme {
  float sign;
  VT_HD auto operator()(auto a, auto b) const {
    const bool a_wins = (sign * a.value > sign * b.value) | (a != a);
    const float share = a == b ? 0.5F : (a_wins ? 1.0F : 0.0F);
    return a.through(a_wins ? a.value : b.value, share, b, 1 - share);
  }
};

bool is_float_with_number(const Operand& x, const Operand& number) {
  return x.tensor.defined() && is_float(x.tensor.dtype()) && !number.tensor.defined();
}

Tensor affine(std::string_view op, const Tensor& x, double scale, double shift) {
  return record(
      op, {x}, map_as<false>(op, Affine{scale, shift}, x),
      [scale](const Tensor& dy, Gradients& grads) { grads.add(0, scale == 1 ? dy : dy * scale); });
}

Tensor add_scaled(std::string_view op, const Operand& a, const Operand& b, float scale) {
  if (is_float_with_number(a, b)) return affine(op, a.tensor, 1, scale * b.number);
  if (is_float_with_number(b, a)) return affine(op, b.tensor, scale, a.number);
  const Operands in(op, a, b);
  const Tensor sum = map_as<true>(op, AddScaled{scale}, in.a, in.b);
  const auto backward = [scale, a = in.a.shape(), b = in.b.shape()](const Tensor& dy,
                                                                    Gradients& grads) {
    if (grads.needed(0)) grads.add(0, sum_to(dy, a));
    if (grads.needed(1)) grads.add(1, scale == 1 ? sum_to(dy, b) : -sum_to(dy, b));
  };
  return to(record(op, {in.a, in.b}, sum, backward), in.result);
}

Tensor extreme(std::string_view op, const Operand& a, const Operand& b, float sign) {
  const Operands in(op, a, b);
  if (!is_float(in.result))
    return to(where(sign > 0 ? in.a > in.b : in.a < in.b, in.a, in.b), in.result);
  return to(pointwise(op, Extreme{sign}, in.a, in.b), in.result);
}

}  // namespace

Tensor operator+(const Operand& a, const Operand& b) { return add_scaled("add", a, b, 1); }
Tensor operator-(const Operand& a, const Operand& b) { return add_scaled("subtract", a, b, -1); }
Tensor operator-(const Tensor& x) { return x * -1; }
Tensor maximum(const Operand& a, const Operand& b) { return extreme("maximum", a, b, 1); }
Tensor minimum(const Operand& a, const Operand& b) { return extreme("minimum", a, b, -1); }

Tensor operator*(const Operand& a, const Operand& b) {
  if (is_float_with_number(a, b)) return affine("multiply", a.tensor, b.number, 0);
  if (is_float_with_number(b, a)) return affine("multiply", b.tensor, a.number, 0);
  const Operands in("multiply", a, b);
  const Tensor product = map_as<true>("multiply", Multiply{}, in.a, in.b);
  // A factor is kept only if the other one needs a gradient.
  const auto backward = [a = in.b.requires_grad() ? in.a : Tensor(), a_shape = in.a.shape(),
                         b = in.a.requires_grad() ? in.b : Tensor(),
                         b_shape = in.b.shape()](const Tensor& dy, Gradients& grads) {
    if (grads.needed(0)) grads.add(0, sum_to(dy * b, a_shape));
    if (grads.needed(1)) grads.add(1, sum_to(dy * a, b_shape));
  };
  return to(record("multiply", {in.a, in.b}, product, backward), in.result);
}

Tensor operator/(const Operand& a, const Operand& b) {
  if (is_float_with_number(a, b)) {
    return record(
        "divide", {a.tensor}, map_as<false>("divide", DivideBy{b.number}, a.tensor),
        [divisor = b.number](const Tensor& dy, Gradients& grads) { grads.add(0, dy / divisor); });
  }
  const Operands in("divide", a, b, DType::f64);
  return to(pointwise("divide", Divide{}, in.a, in.b),
            is_float(in.result) ? in.result : DType::f32);
}

Tensor pow(const Operand& base, const Operand& exponent) {
  if (is_float_with_number(base, exponent))
    return pointwise("pow", FixedPower{exponent.number}, base.tensor);
  const Operands in("pow", base, exponent);
  return is_float(in.result) ? pointwise("pow", Power{}, in.a, in.b)
                             : to(map_as<false>("pow", WholePower{}, in.a, in.b), in.result);
}

Tensor atan2(const Operand& y, const Operand& x) {
  const Operands in("atan2", y, x, DType::f64);
  return to(pointwise("atan2", Angle{}, in.a, in.b), is_float(in.result) ? in.result : DType::f32);
}

}  // namespace vt
