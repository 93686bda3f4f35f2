#pragma once

#include <utility>

#include <vistape/tensor/backend/copy.h>
#include <vistape/tensor/launch.h>
#include <vistape/tensor/pack.h>

namespace vt {
namespace detail {

struct MapPlan {
  std::vector<Tensor> inputs;  ///< In the result's float dtype.
  Shape shape;
  TensorOptions options;
  /// Whether every input lies in memory just as the result does.
  bool aligned = true;
};

/// Unless `keep_strided`, inputs are expanded and reordered until the plan is aligned.
MapPlan plan_map(std::string_view op, std::vector<Tensor> inputs, bool keep_strided);

/// 16 bytes' worth on a GPU if each view's rows are whole packs or repeat one value; otherwise 1.
int column_width(const std::vector<View>& views, const TensorOptions& options);

template <class T, class Out, class Functor, size_t... I>
struct AlignedMap {
  static constexpr int kWidth = 16 / sizeof(T);
  Functor functor;
  Out* out;
  const T* in[sizeof...(I)];
  int64_t count;

  VT_HD void one(int64_t i) const {
    out[i] = static_cast<Out>(functor(static_cast<Compute<T>>(in[I][i])...));
  }
  // The CPU's compiler vectorises by itself; a GPU thread is given 16 bytes of each input.
  VT_HD void operator()(int64_t index) const {
#ifdef __CUDA_ARCH__
    const int64_t first = index * kWidth;
    if (first + kWidth > count) {
#pragma unroll 1
      for (int64_t i = first; i < count; ++i) one(i);
      return;
    }
    const Pack<Compute<T>, kWidth> packs[] = {load<kWidth>(in[I] + first)...};
    Pack<Out, kWidth> results;
    for (int i = 0; i < kWidth; ++i) results[i] = static_cast<Out>(functor(packs[I][i]...));
    store(out + first, results);
#else
    one(index);
#endif
  }
};

template <int V, class T>
VT_HD Pack<Compute<T>, V> load_or_repeat(const T* row, int64_t column, int64_t step) {
  if (step != 0) return load<V>(row + column);
  Pack<Compute<T>, V> repeated;
  for (int i = 0; i < V; ++i) repeated[i] = *row;
  return repeated;
}

template <class T, class Out, class Functor, size_t... I>
struct StridedMap {
  Functor functor;
  Out* out;
  const T* in[sizeof...(I)];
  Walk<sizeof...(I) + 1> walk;
  int width;  // Of a column: 1, or a pack.

  VT_HD void operator()(int64_t row, Lanes lanes) const {
    int64_t start[sizeof...(I) + 1];
    walk.row_starts(row, start);
#ifdef __CUDA_ARCH__
    if constexpr (constexpr int V = 16 / sizeof(T); V > 2) {
      if (width == V) {
        for (const int64_t pack : lanes) {
          const Pack<Compute<T>, V> packs[] = {
              load_or_repeat<V>(in[I] + start[I + 1], pack * V, walk.steps[I + 1])...};
          Pack<Out, V> results;
          for (int i = 0; i < V; ++i) results[i] = static_cast<Out>(functor(packs[I][i]...));
          store(out + start[0] + pack * V, results);
        }
        return;
      }
    }
#endif
    for (const int64_t i : lanes) {
      out[start[0] + i] = static_cast<Out>(
          functor(static_cast<Compute<T>>(in[I][start[I + 1] + i * walk.steps[I + 1]])...));
    }
  }
};

template <class T, size_t>
using Repeated = T;

inline namespace VT_COMPILER {

template <bool kStrided, class T, class Functor, size_t... I>
Tensor run_map(const Functor& functor, const MapPlan& plan, std::index_sequence<I...>) {
  using Result = std::invoke_result_t<Functor, Repeated<Compute<T>, I>...>;
  using Out = std::conditional_t<std::is_same_v<Result, bool>, uint8_t, T>;
  const Device device = plan.options.device;
  Tensor result = empty(plan.shape, {device, dtype_of<Out>(), plan.options.layout});
  const int64_t count = result.numel();
  if (count == 0) return result;
  Out* out = static_cast<Out*>(result.mutable_bytes());
  if constexpr (kStrided) {
    if (!plan.aligned) {
      const std::vector<View> views =
          simplified({View::of(result), View::of(plan.inputs[I]).broadcast_to(plan.shape)...});
      const Walk<sizeof...(I) + 1> walk(views);
      const int width = column_width(views, plan.options);
      launch_grid(
          device, {walk.rows(), walk.width() / width, 2},
          StridedMap<T, Out, Functor, I...>{
              functor, out, {static_cast<const T*>(plan.inputs[I].bytes())...}, walk, width});
      return result;
    }
  }
  using Map = AlignedMap<T, Out, Functor, I...>;
  launch(device, device.is_cuda() ? ceil_div(count, Map::kWidth) : count,
         Map{functor, out, {static_cast<const T*>(plan.inputs[I].bytes())...}, count});
  return result;
}

/// kStrided compiles a second kernel that broadcasts without first expanding its inputs.
template <bool kStrided, class Functor, class... Tensors>
Tensor map_as(std::string_view op, const Functor& functor, const Tensors&... inputs) {
  const MapPlan plan = plan_map(op, {inputs...}, kStrided);
  using Indices = std::index_sequence_for<Tensors...>;
  Tensor result;
  dispatch_float(op, plan.options.dtype,
                 [&]<class T>() { result = run_map<kStrided, T>(functor, plan, Indices{}); });
  return result;
}

}  // namespace VT_COMPILER
}  // namespace detail

inline namespace VT_COMPILER {

/// Applies `template <class T> VT_HD T operator()(T...) const` to each element, with T float or
/// double. Inputs broadcast and take their widest dtype (f32 if all are integers). The result keeps
/// their layout, and is a u8 mask if the functor returns bool. Nothing is recorded.
template <class Functor, class... Tensors>
Tensor map(const Functor& functor, const Tensors&... inputs) {
  return detail::map_as<false>("map", functor, inputs...);
}

}  // namespace VT_COMPILER
}  // namespace vt
