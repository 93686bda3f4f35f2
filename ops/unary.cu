#include <vistape/engine/graph.h>
#include <vistape/ops/activation.h>
#include <vistape/ops/special.h>
#include <vistape/ops/unary.h>
#include <vistape/tensor/map.h>

namespace vt {
namespace {

using detail::exponential;

// Each function stands beside its derivative. Where that can be had from the output, the output is
// what is saved: the next layer usually keeps it anyway.

struct Sign {
  template <class T>
  VT_HD T operator()(T x) const {
    return x > 0 ? 1 : (x < 0 ? -1 : x);
  }
};

struct Abs {
  static constexpr bool kSlopeFromOutput = false;
  template <class T>
  VT_HD T operator()(T x) const {
    return std::abs(x);
  }
  template <class T>
  VT_HD T slope(T x) const {
    return Sign{}(x);
  }
};

struct Square {
  static constexpr bool kSlopeFromOutput = false;
  template <class T>
  VT_HD T operator()(T x) const {
    return x * x;
  }
  template <class T>
  VT_HD T slope(T x) const {
    return 2 * x;
  }
};

struct Sqrt {
  static constexpr bool kSlopeFromOutput = true;
  template <class T>
  VT_HD T operator()(T x) const {
    return std::sqrt(x);
  }
  template <class T>
  VT_HD T slope(T y) const {
    return T(0.5) / y;
  }
};

struct Exp {
  static constexpr bool kSlopeFromOutput = true;
  template <class T>
  VT_HD T operator()(T x) const {
    return exponential(x);
  }
  template <class T>
  VT_HD T slope(T y) const {
    return y;
  }
};

struct Log {
  static constexpr bool kSlopeFromOutput = false;
  template <class T>
  VT_HD T operator()(T x) const {
    return std::log(x);
  }
  template <class T>
  VT_HD T slope(T x) const {
    return 1 / x;
  }
};

struct Sin {
  static constexpr bool kSlopeFromOutput = false;
  template <class T>
  VT_HD T operator()(T x) const {
    return std::sin(x);
  }
  template <class T>
  VT_HD T slope(T x) const {
    return std::cos(x);
  }
};

struct Cos {
  static constexpr bool kSlopeFromOutput = false;
  template <class T>
  VT_HD T operator()(T x) const {
    return std::cos(x);
  }
  template <class T>
  VT_HD T slope(T x) const {
    return -std::sin(x);
  }
};

struct Clamp {
  double low, high;
  static constexpr bool kSlopeFromOutput = false;
  template <class T>
  VT_HD T operator()(T x) const {
    return clamped(x, T(low), T(high));
  }
  template <class T>
  VT_HD T slope(T x) const {
    return x >= T(low) && x <= T(high) ? 1 : 0;
  }
};

struct LeakyRelu : Activation {
  static constexpr bool kSlopeFromOutput = true;
};

struct Sigmoid {
  static constexpr bool kSlopeFromOutput = true;
  template <class T>
  VT_HD T operator()(T x) const {
    return 1 / (1 + exponential(-x));
  }
  template <class T>
  VT_HD T slope(T y) const {
    return y * (1 - y);
  }
};

struct Tanh {
  static constexpr bool kSlopeFromOutput = true;
  template <class T>
  VT_HD T operator()(T x) const {
    return std::tanh(x);
  }
  template <class T>
  VT_HD T slope(T y) const {
    return 1 - y * y;
  }
};

struct Gelu {
  static constexpr bool kSlopeFromOutput = false;
  template <class T>
  VT_HD T operator()(T x) const {
    return x * detail::normal_cdf(x);
  }
  template <class T>
  VT_HD T slope(T x) const {
    return detail::normal_cdf(x) + x * T(0.3989422804014327) * exponential(-x * x / 2);
  }
};

struct Silu {
  static constexpr bool kSlopeFromOutput = false;
  template <class T>
  VT_HD T operator()(T x) const {
    return x * Sigmoid{}(x);
  }
  template <class T>
  VT_HD T slope(T x) const {
    const T gate = Sigmoid{}(x);
    return gate * (1 + x * (1 - gate));
  }
};

struct Softplus {
  static constexpr bool kSlopeFromOutput = false;
  template <class T>
  VT_HD T operator()(T x) const {
    return larger(x, T(0)) + std::log1p(exponential(-std::abs(x)));
  }
  template <class T>
  VT_HD T slope(T x) const {
    return Sigmoid{}(x);
  }
};

struct Floor {
  template <class T>
  VT_HD T operator()(T x) const {
    return std::floor(x);
  }
};

struct Round {
  template <class T>
  VT_HD T operator()(T x) const {
    return std::rint(x);
  }
};

struct IsFinite {
  template <class T>
  VT_HD bool operator()(T x) const {
    return std::abs(x) < T(INFINITY);
  }
};

template <class Function>
struct ChainRule {
  Function function;
  template <class T>
  VT_HD T operator()(T saved, T dy) const {
    return dy * function.slope(saved);
  }
};

template <class Function>
Tensor apply(std::string_view op, const Function& function, const Tensor& x) {
  const Tensor y = map(function, x);
  return record(
      op, {x}, y,
      [function, saved = Function::kSlopeFromOutput ? y : x](const Tensor& dy, Gradients& grads) {
        grads.add(0, map(ChainRule<Function>{function}, saved, dy));
      });
}

}  // namespace

Tensor abs(const Tensor& x) { return apply("abs", Abs{}, x); }
Tensor square(const Tensor& x) { return apply("square", Square{}, x); }
Tensor sqrt(const Tensor& x) { return apply("sqrt", Sqrt{}, x); }
Tensor exp(const Tensor& x) { return apply("exp", Exp{}, x); }
Tensor log(const Tensor& x) { return apply("log", Log{}, x); }
Tensor sin(const Tensor& x) { return apply("sin", Sin{}, x); }
Tensor cos(const Tensor& x) { return apply("cos", Cos{}, x); }
Tensor sigmoid(const Tensor& x) { return apply("sigmoid", Sigmoid{}, x); }
Tensor tanh(const Tensor& x) { return apply("tanh", Tanh{}, x); }
Tensor gelu(const Tensor& x) { return apply("gelu", Gelu{}, x); }
Tensor silu(const Tensor& x) { return apply("silu", Silu{}, x); }
Tensor softplus(const Tensor& x) { return apply("softplus", Softplus{}, x); }
Tensor relu(const Tensor& x) { return apply("relu", LeakyRelu{Activation::relu()}, x); }
Tensor floor(const Tensor& x) { return map(Floor{}, x); }
Tensor round(const Tensor& x) { return map(Round{}, x); }
Tensor sign(const Tensor& x) { return map(Sign{}, x); }
Tensor isfinite(const Tensor& x) { return map(IsFinite{}, x); }

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  return apply("leaky_relu", LeakyRelu{Activation::leaky_relu(negative_slope)}, x);
}

Tensor clamp(const Tensor& x, double low, double high) {
  require(low <= high, "clamp", "low must not exceed high, got ", low, " and ", high);
  return apply("clamp", Clamp{low, high}, x);
}

}  // namespace vt
