#pragma once

#include <concepts>

#include <vistape/ops/support/special.h>

// Dual numbers: a value that carries its derivatives by N inputs through arithmetic, so that a
// formula differentiates itself. They are what a functor of pointwise() computes with.
namespace vt {

template <class T, int N>
struct Dual {
  T value;
  T slopes[N + (N == 0)] = {};

  /// A constant.
  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  VT_HD Dual(Number constant) : value(static_cast<T>(constant)) {}
  VT_HD Dual() : value(0) {}

  /// The chain rule: f(this), given f's value and slope here. What does not depend on an input
  /// stays so even where the slope is infinite; this also lets the compiler drop those terms.
  VT_HD Dual through(T result, T slope) const {
    Dual y = result;
    for (int i = 0; i < N; ++i) y.slopes[i] = slopes[i] == 0 ? 0 : slopes[i] * slope;
    return y;
  }
  /// The same for f(this, other).
  VT_HD Dual through(T result, T slope, const Dual& other, T other_slope) const {
    Dual y = through(result, slope);
    for (int i = 0; i < N; ++i) y.slopes[i] += other.through(result, other_slope).slopes[i];
    return y;
  }

  friend VT_HD Dual operator-(Dual x) { return x.through(-x.value, -1); }
  friend VT_HD Dual operator+(Dual a, Dual b) { return a.through(a.value + b.value, 1, b, 1); }
  friend VT_HD Dual operator-(Dual a, Dual b) { return a.through(a.value - b.value, 1, b, -1); }
  friend VT_HD Dual operator*(Dual a, Dual b) {
    return a.through(a.value * b.value, b.value, b, a.value);
  }
  friend VT_HD Dual operator/(Dual a, Dual b) {
    return a.through(a.value / b.value, 1 / b.value, b, -(a.value / b.value) / b.value);
  }
  VT_HD Dual& operator+=(Dual other) { return *this = *this + other; }
  VT_HD Dual& operator-=(Dual other) { return *this = *this - other; }
  VT_HD Dual& operator*=(Dual other) { return *this = *this * other; }
  VT_HD Dual& operator/=(Dual other) { return *this = *this / other; }

  friend VT_HD bool operator<(Dual a, Dual b) { return a.value < b.value; }
  friend VT_HD bool operator>(Dual a, Dual b) { return a.value > b.value; }
  friend VT_HD bool operator<=(Dual a, Dual b) { return a.value <= b.value; }
  friend VT_HD bool operator>=(Dual a, Dual b) { return a.value >= b.value; }
  friend VT_HD bool operator==(Dual a, Dual b) { return a.value == b.value; }
  friend VT_HD bool operator!=(Dual a, Dual b) { return a.value != b.value; }
};

// A function is its value and its slope, which may use x and the value y.
#define VT_DUAL_FUNCTION(name, result, slope) \
  template <class T, int N>                   \
  VT_HD Dual<T, N> name(Dual<T, N> dual) {    \
    const T x = dual.value;                   \
    const T y = result;                       \
    return dual.through(y, slope);            \
  }
// clang-format off
VT_DUAL_FUNCTION(abs,      std::abs(x),                x > 0 ? 1 : (x < 0 ? -1 : x))
VT_DUAL_FUNCTION(square,   x * x,                      2 * x)
VT_DUAL_FUNCTION(sqrt,     std::sqrt(x),               T(0.5) / y)
VT_DUAL_FUNCTION(exp,      detail::exponential(x),     y)
VT_DUAL_FUNCTION(expm1,    std::expm1(x),              y + 1)
VT_DUAL_FUNCTION(log,      std::log(x),                1 / x)
VT_DUAL_FUNCTION(log1p,    std::log1p(x),              1 / (1 + x))
VT_DUAL_FUNCTION(sin,      std::sin(x),                std::cos(x))
VT_DUAL_FUNCTION(cos,      std::cos(x),                -std::sin(x))
VT_DUAL_FUNCTION(atan,     std::atan(x),               1 / (1 + x * x))
VT_DUAL_FUNCTION(erf,      std::erf(x),                T(1.1283791670955126) * detail::exponential(-x * x))
VT_DUAL_FUNCTION(floor,    std::floor(x),              0)
VT_DUAL_FUNCTION(relu,     x < 0 ? 0 : x,              x > 0 ? 1 : 0)
VT_DUAL_FUNCTION(sigmoid,  detail::logistic(x),        y * (1 - y))
VT_DUAL_FUNCTION(tanh,     detail::hyperbolic_tangent(x), 1 - y * y)
VT_DUAL_FUNCTION(gelu,     x * detail::Bell(x).cdf,    detail::Bell(x).cdf + x * detail::Bell(x).density)
VT_DUAL_FUNCTION(silu,     x * detail::logistic(x),    detail::logistic(x) * (1 + x * (1 - detail::logistic(x))))
VT_DUAL_FUNCTION(softplus, larger(x, T(0)) + std::log1p(detail::exponential(-std::abs(x))), detail::logistic(x))
// clang-format on
#undef VT_DUAL_FUNCTION

template <class T, int N>
VT_HD bool isfinite(Dual<T, N> x) {
  return std::abs(x.value) < INFINITY;
}

template <class T, int N>
VT_HD Dual<T, N> clamp(Dual<T, N> x, std::type_identity_t<Dual<T, N>> low,
                       std::type_identity_t<Dual<T, N>> high) {
  return clamped(x, low, high);
}

namespace detail {
template <class T, int N>
Dual<T, N> only_dual(Dual<T, N>);
/// The dual type of two operands, of which one may be a plain number.
template <class A, class B>
using DualOf = decltype(only_dual(std::declval<std::common_type_t<A, B>>()));
}  // namespace detail

template <class A, class B, class D = detail::DualOf<A, B>>
VT_HD D pow(A base, B exponent) {
  const D b = base, e = exponent;
  const auto y = std::pow(b.value, e.value);
  return b.through(y, e == 0 ? 0 : e.value * std::pow(b.value, e.value - 1), e,
                   b == 0 && e >= 0 ? 0 : y * std::log(b.value));
}

template <class A, class B, class D = detail::DualOf<A, B>>
VT_HD D atan2(A rise, B run) {
  const D y = rise, x = run;
  const auto squares = x.value * x.value + y.value * y.value;
  const auto scale = squares == 0 ? 0 : 1 / squares;
  return y.through(std::atan2(y.value, x.value), x.value * scale, x, -y.value * scale);
}

/// At a tie each side gets half the gradient. NaN wins.
template <class A, class B, class D = detail::DualOf<A, B>>
VT_HD D maximum(A first, B second) {
  const D a = first, b = second;
  return a == b ? a.through(a.value, 0.5F, b, 0.5F) : (a > b || a != a ? a : b);
}

template <class A, class B, class D = detail::DualOf<A, B>>
VT_HD D minimum(A first, B second) {
  return -maximum(-D(first), -D(second));
}

// The same on plain numbers, for a functor of map(). Where std has one, it is that very function,
// so that a program which uses both namespaces finds no ambiguity.
using std::abs, std::sqrt, std::exp, std::expm1, std::log, std::log1p, std::sin, std::cos,
    std::atan, std::erf, std::floor, std::tanh, std::isfinite, std::pow, std::atan2;
#define VT_PLAIN_FUNCTION(name)                                                 \
  template <std::floating_point T, class... More>                               \
  requires(std::is_arithmetic_v<More> && ...) VT_HD T name(T x, More... more) { \
    return name(Dual<T, 0>(x), Dual<T, 0>(more)...).value;                      \
  }
// clang-format off
VT_PLAIN_FUNCTION(square)
VT_PLAIN_FUNCTION(relu)
VT_PLAIN_FUNCTION(sigmoid)
VT_PLAIN_FUNCTION(gelu)
VT_PLAIN_FUNCTION(silu)
VT_PLAIN_FUNCTION(softplus)
VT_PLAIN_FUNCTION(clamp)
VT_PLAIN_FUNCTION(maximum)
VT_PLAIN_FUNCTION(minimum)
// clang-format on
#undef VT_PLAIN_FUNCTION

}  // namespace vt
