#pragma once

#include <vistape/engine/graph.h>
#include <vistape/ops/dual.h>
#include <vistape/ops/reduce.h>
#include <vistape/tensor/map.h>

namespace vt {
namespace detail {

// Forward, the functor gets dual numbers with no derivatives, which cost what plain numbers do.
template <class Functor>
struct ValueOf {
  Functor functor;
  template <class A, class... More>
  VT_HD A operator()(A first, More... more) const {
    return Dual<A, 0>(VT_CALL(functor, Dual<A, 0>(first), Dual<A, 0>(more)...)).value;
  }
};

// Backward, the slope of input k by itself is 1. This gives dy times the result's slopes.
template <class Functor, size_t... I>
struct GradientsOf {
  static constexpr int N = sizeof...(I), kRoom = std::bit_ceil(sizeof...(I));
  Functor functor;
  template <class A>
  VT_HD static Dual<A, N> input(A value, size_t which) {
    Dual<A, N> x = value;
    x.slopes[which] = 1;
    return x;
  }
  template <class A, class... Inputs>
  VT_HD Pack<A, kRoom> operator()(A dy, Inputs... x) const {
    const Dual<A, N> found = Dual<A, N>(VT_CALL(functor, input(x, I)...)).through(0, dy);
    return {found.slopes[I]...};
  }
};

// Asking a functor whether it is invocable would also say no for a mistake in its body.
struct NoSuchCall {};
template <class Functor>
struct OrNoSuchCall : Functor {
  using Functor::operator();
  NoSuchCall operator()(...) const;
};
template <class Functor, class... Arguments>
concept RefusesArguments = !std::is_final_v<Functor> &&
                           requires(const OrNoSuchCall<Functor> probe, Arguments... arguments) {
  { probe(arguments...) } -> std::same_as<NoSuchCall>;
};

// Standard C++ cannot tell a lambda from a struct, but each compiler says so in the type's name.
template <class T>
constexpr bool is_named_with(const char* word) {
  return std::string_view(__PRETTY_FUNCTION__).find(word) != std::string_view::npos;
}
template <class Functor>
inline constexpr bool kIsLambda =
    is_named_with<Functor>("<lambda") || is_named_with<Functor>("(lambda at") ||
    is_named_with<Functor>("lambda [");

// A struct, since nvcc loses a parameter pack that passes through an alias.
template <class>
struct AsDual {
  using type = Dual<float, 0>;
};

/// Runs a functor, as run_map does.
using MapRun = std::function<void(const MapPlan& plan, const Tensor* results)>;

/// Backward's plan has dy and then the inputs, and its results are the inputs' gradients.
Tensor recorded_map(std::string_view op, const std::vector<Tensor>& inputs, const MapRun& forward,
                    const MapRun& backward);

inline namespace VT_COMPILER {

template <class Functor, size_t... I>
Tensor pointwise_of(std::string_view op, const Functor& functor, const std::vector<Tensor>& inputs,
                    std::index_sequence<I...>) {
  constexpr int N = sizeof...(I);
  return recorded_map(
      op, inputs,
      [&](const MapPlan& plan, const Tensor* y) {
        run_map<(N > 1), false, 1>(ValueOf<Functor>{functor}, plan, y,
                                   std::make_index_sequence<N>{});
      },
      [functor](const MapPlan& plan, const Tensor* dx) {
        run_map<(N > 1), false, N>(GradientsOf<Functor, I...>{functor}, plan, dx,
                                   std::make_index_sequence<N + 1>{});
      });
}

}  // namespace VT_COMPILER
}  // namespace detail

inline namespace VT_COMPILER {

/// Applies `template <class T> VT_HD T operator()(T...) const` to each element, with T float or
/// double. Inputs broadcast and take their widest dtype (f32 if all are integers). The result keeps
/// their layout, and is a u8 mask if the functor returns bool. It has no gradient until it is given
/// to record(): backward throws if the loss needed one.
template <class Functor, class... Tensors>
Tensor map(const Functor& functor, const Tensors&... inputs) {
  return detail::without_gradient(detail::map_as<false>("map", functor, inputs...), {inputs...});
}

/// A differentiable elementwise op from its forward maths alone, as one kernel each way. The
/// functor has `template <class T> VT_HD T operator()(T...) const`, where T is a Dual: call the
/// functions of dual.h on it, not those of std. Inputs broadcast and are promoted as in map.
template <class Functor, class... Tensors>
Tensor pointwise(std::string_view name, const Functor& functor, const Tensors&... inputs) {
  if constexpr (detail::kIsLambda<Functor>) {
    static_assert(sizeof(Functor) == 0,
                  "pointwise takes a struct with a VT_HD operator(): a GPU cannot run a lambda");
  } else if constexpr (sizeof...(Tensors) == 0 || !(std::is_same_v<Tensors, Tensor> && ...)) {
    static_assert(sizeof(Functor) == 0,
                  "pointwise takes one or more tensors; make plain numbers fields of the functor");
  } else if constexpr (detail::RefusesArguments<Functor,
                                                typename detail::AsDual<Tensors>::type...>) {
    static_assert(sizeof(Functor) == 0,
                  "pointwise needs a const, templated operator() with a parameter for each tensor");
  } else {
    return detail::pointwise_of(name, functor, {inputs...}, std::index_sequence_for<Tensors...>{});
  }
  return {};
}

}  // namespace VT_COMPILER
}  // namespace vt
