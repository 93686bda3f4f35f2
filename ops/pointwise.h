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
    return Dual<A, 0>(functor(Dual<A, 0>(first), Dual<A, 0>(more)...)).value;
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
    const Dual<A, N> found = Dual<A, N>(functor(input(x, I)...)).through(0, dy);
    return {found.slopes[I]...};
  }
};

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

/// A differentiable elementwise op from its forward maths alone, as one kernel each way. The
/// functor has `template <class T> VT_HD T operator()(T...) const`, where T is a Dual: call the
/// functions of dual.h on it, not those of std. Inputs broadcast and are promoted as in map.
template <class Functor, class... Tensors>
Tensor pointwise(std::string_view name, const Functor& functor, const Tensors&... inputs) {
  using detail::is_named_with;
  if constexpr (is_named_with<Functor>("<lambda") || is_named_with<Functor>("(lambda at") ||
                is_named_with<Functor>("lambda [")) {
    static_assert(sizeof(Functor) == 0,
                  "pointwise takes a struct with a VT_HD operator(): a GPU cannot run a lambda");
  } else if constexpr (sizeof...(Tensors) == 0 || !(std::is_same_v<Tensors, Tensor> && ...)) {
    static_assert(sizeof(Functor) == 0,
                  "pointwise takes one or more tensors; make plain numbers fields of the functor");
  } else if constexpr (!std::is_invocable_v<const Functor&,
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
