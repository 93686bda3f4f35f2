#pragma once

#include <vistape/ops/support/special.h>

namespace vt {
namespace detail {

/// ReLU, leaky ReLU, or with a leak of 1, nothing. Its output has the slope of its input.
struct Rectifier {
  double leak = 1;
  float single_leak = static_cast<float>(leak);  // Most GPUs are slow to convert a double.

  template <class A>
  VT_HD A operator()(A x) const {
    // Zero times minus infinity would be NaN.
    return x < 0 ? (slope(A(0)) == 0 ? 0 : x * slope(A(0))) : x;
  }
  template <class A>
  VT_HD A slope(A x) const {
    return x > 0 ? 1 : (std::is_same_v<A, float> ? single_leak : A(leak));
  }
};

struct Silu {
  VT_HD auto operator()(auto x) const { return x * logistic(x); }
  VT_HD auto slope(auto x) const { return logistic(x) * (1 + x * (1 - logistic(x))); }
};

struct Gelu {
  VT_HD auto operator()(auto x) const { return x * Bell(x).cdf; }
  VT_HD auto slope(auto x) const { return Bell(x).cdf + x * Bell(x).density; }
};

}  // namespace detail

/// What a convolution or a norm does to its result before writing it. This gives the values of the
/// separate op, with fewer passes over memory.
class Activation {
 public:
  /// None.
  Activation() = default;
  static Activation relu() { return leaky_relu(0); }
  static Activation leaky_relu(double negative_slope) {
    require(negative_slope >= 0, "leaky_relu", "the slope must not be negative, got ",
            negative_slope);
    return {Kind::rectifier, negative_slope};
  }
  static Activation silu() { return {Kind::silu, 0}; }
  static Activation gelu() { return {Kind::gelu, 0}; }

  bool is_none() const { return leak_ == 1; }
  /// Whether the gradient needs the input, since the output does not tell the slope.
  bool needs_input() const { return kind_ != Kind::rectifier; }
  /// Calls `body` with a functor, so that each kind's kernel is compiled without the others' maths.
  void dispatch(const auto& body) const {
    if (kind_ == Kind::rectifier) return body(detail::Rectifier{leak_});
    kind_ == Kind::silu ? body(detail::Silu{}) : body(detail::Gelu{});
  }

 private:
  enum class Kind { rectifier, silu, gelu };
  Activation(Kind kind, double leak) : kind_(kind), leak_(leak) {}

  Kind kind_ = Kind::rectifier;
  double leak_ = 1;
};

}  // namespace vt
