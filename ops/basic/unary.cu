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

template <class Function>
struct ChainRule {
  Function function;
  VT_HD auto operator()(auto y, auto dy) const { return dy * function.slope(y); }
};

template <class Function>
Tensor apply(std::string_view op, const Function& function, const Tensor& x) {
  const Tensor y = map_as<false>(op, function, x);
  return record(op, {x}, y, [function, y](const Tensor& dy, Gradients& grads) {
    grads.add(0, map_as<false>("backward", ChainRule<Function>{function}, y, dy));
  });
}

}  // namespace

// An op from its formula in x. `pointwise` differentiates that, and a map has no gradient. `apply`
// has the slope from the output y, and saves that: the next layer usually keeps it anyway.
#define VT_UNARY(name, how, formula, ...)                                   \
  namespace {                                                               \
  struct Formula_##name {                                                   \
    VT_HD auto operator()(auto x) const { return formula; }                 \
    VT_HD auto slope([[maybe_unused]] auto y) const { return __VA_ARGS__; } \
  };                                                                        \
  }                                                                         \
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
VT_UNARY(sqrt,     apply,         std::sqrt(x),          0.5F / y)
VT_UNARY(exp,      apply,         exponential(x),        y)
VT_UNARY(sigmoid,  apply,         logistic(x),           y * (1 - y))
VT_UNARY(tanh,     apply,         hyperbolic_tangent(x), 1 - y * y)
VT_UNARY(floor,    map_as<false>, std::floor(x))
VT_UNARY(round,    map_as<false>, std::rint(x))
VT_UNARY(sign,     map_as<false>, x > 0 ? 1 : (x < 0 ? -1 : x))
VT_UNARY(isfinite, map_as<false>, std::abs(x) < INFINITY)
// clang-format on
#undef VT_UNARY

Tensor relu(const Tensor& x) { return apply("relu", Rectifier{0}, x); }

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  Activation::leaky_relu(negative_slope);  // Checks the slope.
  return apply("leaky_relu", Rectifier{negative_slope}, x);
}

Tensor clamp(const Tensor& x, double low, double high) {
  require(low <= high, "clamp", "low must not exceed high, got ", low, " and ", high);
  return pointwise("clamp", Clamp{low, high}, x);
}

}  // namespace vt
