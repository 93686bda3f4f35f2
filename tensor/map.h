#pragma once

#include <utility>

#include <vistape/tensor/backend/copy.h>
#include <vistape/tensor/launch.h>
#include <vistape/tensor/pack.h>

// The loops of map and pointwise, and of the elementwise ops.
namespace vt::detail {

struct MapPlan {
  /// Unless `keep_strided`, inputs are expanded and reordered until the plan is aligned.
  MapPlan(std::string_view op, std::vector<Tensor> given, bool keep_strided, bool keep_i64 = false);

  /// Of the result, and then of each input.
  std::vector<View> views() const;

  std::vector<Tensor> inputs;  ///< In the dtype of `options`.
  Shape shape;
  TensorOptions options;
  /// Whether every input lies in memory just as the result does.
  bool aligned = true;
};

/// Whether a functor asks for i64 inputs as they are, where others get f32.
template <class Functor>
concept TakesIntegers = Functor::kTakesIntegers;

template <class T, size_t>
using Repeated = T;

template <int V, class T>
VT_HD Pack<Compute<T>, V> load_or_repeat(const T* row, int64_t column, int64_t step) {
  if (step != 0) return load<V>(row + column);
  Pack<Compute<T>, V> repeated;
  for (int i = 0; i < V; ++i) repeated[i] = *row;
  return repeated;
}

/// A functor of the inputs' elements, which gives a number, or a Pack with kResults of them.
template <class T, class Out, int kResults, class Functor, size_t... I>
struct Elementwise {
  static constexpr int V = 16 / sizeof(T);
  using A = Compute<T>;
  Functor functor;
  const T* in[sizeof...(I)];
  Out* out[kResults];  // Of several, those that are not wanted are null.

  template <class Y>
  VT_HD static Out result(const Y& y, [[maybe_unused]] int k) {
    if constexpr (std::is_class_v<Y> && !std::is_same_v<Y, bf16>)
      return static_cast<Out>(y[k]);
    else
      return static_cast<Out>(y);
  }
  VT_HD void one(int64_t at, Repeated<A, I>... x) const {
    const auto y = VT_CALL(functor, x...);
    for (int k = 0; k < kResults; ++k)
      if (kResults == 1 || out[k] != nullptr) out[k][at] = result(y, k);
  }
  VT_HD void pack(int64_t at, const Pack<A, V> (&x)[sizeof...(I)]) const {
    Pack<Out, V> packs[kResults];
    VT_UNROLL
    for (int i = 0; i < V; ++i) {
      const auto y = VT_CALL(functor, x[I][i]...);
      for (int k = 0; k < kResults; ++k) packs[k][i] = result(y, k);
    }
    for (int k = 0; k < kResults; ++k)
      if (kResults == 1 || out[k] != nullptr) store(out[k] + at, packs[k]);
  }

  // These two repeat T, for run_on_cpu to see.
  template <class = T>
  struct Aligned {
    Elementwise each;
    int64_t count;
    // The CPU's compiler vectorises by itself; a GPU thread is given 16 bytes of each input.
    VT_HD void operator()(int64_t index) const {
#ifdef __CUDA_ARCH__
      const int64_t first = index * V;
      if (first + V <= count) return each.pack(first, {load<V>(each.in[I] + first)...});
#pragma unroll 1
      for (int64_t i = first; i < count; ++i) each.one(i, each.in[I][i]...);
#else
      each.one(index, each.in[I][index]...);
#endif
    }
  };

  static constexpr bool kPacksStrided = V > 2 && kResults == 1;
  template <class = T>
  struct Strided {
    Elementwise each;
    Walk<sizeof...(I) + 1> walk;
    int width;  // Of a column: 1, or a pack.
    VT_HD void operator()(int64_t row, Lanes lanes) const {
      int64_t start[sizeof...(I) + 1];
      walk.row_starts(row, start);
#ifdef __CUDA_ARCH__
      if constexpr (kPacksStrided) {
        if (width == V) {
          for (const int64_t i : lanes)
            each.pack(start[0] + i * V,
                      {load_or_repeat<V>(each.in[I] + start[I + 1], i * V, walk.steps[I + 1])...});
          return;
        }
      }
#endif
      for (const int64_t i : lanes)
        each.one(start[0] + i, each.in[I][start[I + 1] + i * walk.steps[I + 1]]...);
    }
  };
};

inline namespace VT_COMPILER {

/// Fills `results`, which have the plan's shape and layout, or are undefined. kStrided compiles a
/// second kernel that broadcasts without first expanding its inputs.
template <bool kStrided, bool kMask, int kResults, class Functor, size_t... I>
void run_map(const Functor& functor, const MapPlan& plan, const Tensor* results,
             std::index_sequence<I...>) {
  const Device device = plan.options.device;
  const int64_t count = plan.shape.numel();
  if (count == 0) return;
  const auto run = [&]<class T>() {
    using Out = std::conditional_t<kMask, uint8_t, T>;
    using Each = Elementwise<T, Out, kResults, Functor, I...>;
    Each each{functor, {static_cast<const T*>(plan.inputs[I].bytes())...}, {}};
    for (int k = 0; k < kResults; ++k)
      each.out[k] = mutable_data_or_null<Out>(results[k], plan.options.layout);
    if (plan.aligned) {
      launch(device, device.is_cuda() ? ceil_div(count, Each::V) : count,
             typename Each::template Aligned<>{each, count});
    } else if constexpr (kStrided) {
      const std::vector<View> views = plan.views();
      const Walk<sizeof...(I) + 1> walk(views);
      const bool packs = Each::kPacksStrided && may_tune(device, plan.options.dtype);
      const int width = packs && pack_width(views, Each::V) == Each::V ? Each::V : 1;
      launch_grid(device,
                  {walk.rows(), walk.width() / width, 2 * kResults,
                   lanes_for_bytes(walk.width() * sizeof(T))},
                  typename Each::template Strided<>{each, walk, width});
    }
  };
  if constexpr (TakesIntegers<Functor>)
    dispatch_number("map", plan.options.dtype, run);
  else
    dispatch_float("map", plan.options.dtype, run);
}

template <bool kStrided, class Functor, class... Tensors>
Tensor map_as(std::string_view op, const Functor& functor, const Tensors&... inputs) {
  constexpr bool kMask = std::is_same_v<decltype(functor((void(inputs), 0.0F)...)), bool>;
  const MapPlan plan(op, {inputs...}, kStrided, TakesIntegers<Functor>);
  const auto [device, dtype, layout] = plan.options;
  Tensor result = empty(plan.shape, {device, kMask ? DType::u8 : dtype, layout});
  run_map<kStrided, kMask, 1>(functor, plan, &result, std::index_sequence_for<Tensors...>{});
  return result;
}

}  // namespace VT_COMPILER
}  // namespace vt::detail
