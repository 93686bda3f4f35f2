#include <vistape/ops/activation.h>
#include <vistape/ops/pointwise.h>
#include <vistape/ops/unary.h>

namespace vt {
namespace {

using namespace detail;

struct Clamp {
  double low, high;
  VT_HD auto operator()(auto x) const { return clamp(x, low, high); }
};

// These have their slope from the output, and save that: the next layer usually keeps it anyway.
struct Sqrt {
  VT_HD auto operator()(auto x) const { return std::sqrt(x); }
  VT_HD auto slope(auto y) const { return 0.5F / y; }
};

struct Exp {
  VT_HD auto operator()(auto x) const { return exponential(x); }
  VT_HD auto slope(auto y) const { return y; }
};

struct Sigmoid {
  VT_HD auto operator()(auto x) const { return logistic(x); }
  VT_HD auto slope(auto y) const { return y * (1 - y); }
};

struct Tanh {
  VT_HD auto operator()(auto x) const { return hyperbolic_tangent(x); }
  VT_HD auto slope(auto y) const { return 1 - y * y; }
};

template <class Function>
struct ChainRule {
  Function function;
  VT_HD auto operator()(auto y, auto dy) const { return dy * function.slope(y); }
};

template <class Function>
Tensor apply(std::string_view op, const Function& function, const Tensor& x) {
  const Tensor y = map(function, x);
  return record(op, {x}, y, [function, y](const Tensor& dy, Gradients& grads) {
    grads.add(0, map(ChainRule<Function>{function}, y, dy));
  });
}

}  // namespace

// An op from its formula in x. Those made by a map have no gradient.
#define VT_UNARY(name, how, formula)                        \
  namespace {                                               \
  struct Formula_##name {                                   \
    VT_HD auto operator()(auto x) const { return formula; } \
  };                                                        \
  }                                                         \
  Tensor name(const Tensor& x) { return how(#name, Formula_##name{}, x); }
// clang-format off
VT_UNARY(abs,      pointwise,     abs(x))
VT_UNARY(square,   pointwise,     square(x))
VT_UNARY(log,      pointwise,     log(x))
VT_UNARY(sin,      pointwise,     sin(x))
VT_UNARY(cos,      pointwise,     cos(x))
VT_UNARY(gelu,     pointwise,     gelu(x))
VT_UNARY(silu,     pointwise,     silu(x))
VT_UNARY(softplus, pointwise,     softplus(x))
VT_UNARY(floor,    map_as<false>, std::floor(x))
VT_UNARY(round,    map_as<false>, std::rint(x))
VT_UNARY(sign,     map_as<false>, x > 0 ? 1 : (x < 0 ? -1 : x))
VT_UNARY(isfinite, map_as<false>, std::abs(x) < INFINITY)
// clang-format on
#undef VT_UNARY

Tensor sqrt(const Tensor& x) { return apply("sqrt", Sqrt{}, x); }
Tensor exp(const Tensor& x) { return apply("exp", Exp{}, x); }
Tensor sigmoid(const Tensor& x) { return apply("sigmoid", Sigmoid{}, x); }
Tensor tanh(const Tensor& x) { return apply("tanh", Tanh{}, x); }
Tensor relu(const Tensor& x) { return apply("relu", Activation::relu(), x); }

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  return apply("leaky_relu", Activation::leaky_relu(negative_slope), x);
}

Tensor clamp(const Tensor& x, double low, double high) {
  require(low <= high, "clamp", "low must not exceed high, got ", low, " and ", high);
  return pointwise("clamp", Clamp{low, high}, x);
}

}  // namespace vt
