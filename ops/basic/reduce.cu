#include <cmath>
#include <numeric>
#include <utility>

#include <vistape/ops/ops.h>
#include <vistape/ops/support/along.h>
#include <vistape/tensor/backend/totals.h>
#include <vistape/tensor/map.h>

namespace vt {
namespace {

struct Sum {
  static constexpr float kStart = 0;
  template <class A>
  VT_HD A operator()(A a, A b) const {
    return a + b;
  }
};

struct Max {
  static constexpr float kStart = -INFINITY;
  template <class A>
  VT_HD A operator()(A a, A b) const {
    return a >= b || a != a ? a : b;
  }
};

// One pass from [outer, length, inner] to [outer, runs, inner].
template <class T, class Combine>
struct FoldRuns {
  using A = Compute<T>;
  const T* x;
  A* totals;
  int64_t length, inner, run_length, runs;
  bool lanes_share_runs;  // Otherwise each lane takes some columns of a run.

  VT_HD void operator()(int64_t index, Lanes lanes) const {
    const int64_t row = lanes_share_runs ? index / inner : index;
    const int64_t first = row % runs * run_length;
    const int64_t count = smaller(run_length, length - first);
    const T* run = x + (row / runs * length + first) * inner;
    if (!lanes_share_runs) {
      return detail::fold_columns(
          lanes, 0, count, totals + row * inner, A(Combine::kStart),
          [&](int64_t i, int64_t column) { return A(run[i * inner + column]); }, Combine{});
    }
    A total = Combine::kStart;
    for (const int64_t i : Lanes{lanes.first, count, lanes.count})
      total = Combine{}(total, A(inner == 1 ? run[i] : run[i * inner + index - row * inner]));
    total = lanes.fold(total, Combine{});
    if (lanes.leads()) totals[index] = total;
  }
};

// Folds each block of `size` packs onto its first `width`. Neighbouring threads read neighbouring
// packs, however few the columns are.
template <class T, int V, class Combine>
struct FoldPacks {
  const T* x;
  Compute<T>* totals;
  int64_t size, width;

  VT_HD void operator()(int64_t index) const {
    const T* block = x + index / width * size * V;
    auto total = load<V>(block + index % width * V);
    Lanes{index % width + width, size, static_cast<int>(width)}.move(
        [&](int64_t pack) { return *reinterpret_cast<const Pack<T, V>*>(block + pack * V); },
        [&](int64_t, const Pack<T, V>& terms) {
          for (int i = 0; i < V; ++i) total[i] = Combine{}(total[i], Compute<T>(terms[i]));
        });
    store(totals + index * V, total);
  }
};

// A GPU's first pass over a large tensor; it leaves `length` as the rows that remain.
template <class Combine>
Tensor folded_by_packs(const Tensor& x, int64_t outer, int64_t& length, int64_t inner) {
  constexpr int64_t kTerms = 32, kLarge = 1 << 18;
  Tensor totals = x;
  if (!detail::may_tune(x.device(), x.dtype()) || x.numel() < kLarge) return totals;
  dispatch_packed("reduce", x.dtype(), length * inner, [&]<class T, int V>() {
    if constexpr (V > 1) {
      const int64_t whole_packs = V / std::gcd<int64_t>(V, inner);
      const int64_t rows = ceil_div(length, kTerms * whole_packs) * whole_packs;
      if (rows == length || rows * inner > INT32_MAX / 4) return;
      totals = empty({outer * rows * inner}, x.options(DType::f32));
      launch(x.device(), totals.numel() / V,
             FoldPacks<T, V, Combine>{x.data<T>(x.layout()), totals.mutable_data<float>(),
                                      length * inner / V, rows * inner / V});
      length = rows;
    }
  });
  return totals;
}

template <class Combine>
Tensor fold_middle_axis(const Tensor& input, int64_t outer, int64_t length, int64_t inner) {
  Tensor x = folded_by_packs<Combine>(input, outer, length, inner);
  while (length != 1) {
    // Reading across rows wastes most of each sector, but saves launches while the cache has them.
    const bool lanes_share_runs =
        inner == 1 || (x.device().is_cuda() && length > 32 && x.numel() <= 1 << 20);
    // Folding in runs, then the runs likewise, keeps rounding errors small.
    const int64_t run_length = lanes_share_runs ? 1024 : 32;
    const int64_t runs = larger<int64_t>(1, ceil_div(length, run_length));
    const Tensor totals = empty({outer * runs * inner}, x.options(compute_dtype(x.dtype())));
    dispatch_float("reduce", x.dtype(), [&]<class T>() {
      const FoldRuns<T, Combine> pass{
          x.data<T>(x.layout()), totals.mutable_data<Compute<T>>(), length, inner, run_length, runs,
          lanes_share_runs};
      const int64_t longest = smaller(length, run_length);
      lanes_share_runs ? launch_rows(x.device(), {totals.numel(), longest}, pass)
                       : launch_grid(x.device(), {outer * runs, inner, longest}, pass);
    });
    x = totals;
    length = runs;
  }
  return x;
}

// Folds each stretch of reduced axes that are neighbours in memory. The result is in f32 or f64.
template <class Combine>
Tensor fold(const Tensor& x, const Shape& kept) {
  Ints order;
  for (int axis = 0; axis < x.rank(); ++axis) order.push_back(axis);
  if (x.layout() == Layout::channels_last) order = Ints(0).followed_by(order.sub(2)).followed_by(1);
  const Shape sizes = detail::View::of(x).permuted(order).shape;

  Tensor totals = x;
  int64_t inner = 1;
  int64_t length = 1;
  for (int i = x.rank() - 1; i >= -1; --i) {
    if (i >= 0 && kept[order[i]] == 1) {
      length *= sizes[i];
      continue;
    }
    if (length != 1)
      totals = fold_middle_axis<Combine>(totals, sizes.sub(0, i + 1).numel(), length, inner);
    length = 1;
    if (i >= 0) inner *= sizes[i];
  }
  return detail::alias(totals, kept, x.layout());
}

struct Reduced {
  Shape kept;     // With ones for the reduced axes.
  Shape dropped;  // Without them.
  int64_t count = 1;

  Reduced(std::string_view op, const Shape& shape, const Ints& axes) : kept(shape) {
    int named[kMaxRank] = {};
    for (const int64_t axis : axes)
      require(++named[shape.axis(op, axis)] == 1, op, "an axis is named twice in ", axes);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (axes.rank() == 0 || named[axis] > 0) {
        count *= std::exchange(kept[axis], 1);
      } else {
        dropped.push_back(shape[axis]);
      }
    }
  }

  Tensor finish(const Tensor& y, bool keepdim) const { return keepdim ? y : reshape(y, dropped); }
};

Tensor as_float(const Tensor& x) { return is_float(x.dtype()) ? x : to(x, DType::f64); }

Tensor scaled_sum(std::string_view op, const Tensor& x, const Shape& kept, double scale) {
  Tensor total = fold<Sum>(x, kept);
  if (scale != 1) total = total * scale;
  const auto backward = [scale, shape = x.shape(), layout = x.layout()](const Tensor& dy,
                                                                        Gradients& grads) {
    const Tensor share = scale == 1 ? dy : dy * scale;
    grads.add(0, detail::gathered(share, detail::View::of(share).broadcast_to(shape), layout));
  };
  return record(op, {x}, detail::converted(total, x.dtype()), backward);
}

Tensor largest(std::string_view op, const Tensor& x, const Ints& axes, bool keepdim) {
  const Reduced reduced(op, x.shape(), axes);
  require(reduced.count > 0, op, "there is nothing to choose from in ", x.shape());
  const Tensor y = detail::converted(fold<Max>(x, reduced.kept), x.dtype());
  return reduced.finish(record(op, {x}, y,
                               [x, y](const Tensor& dy, Gradients& grads) {
                                 const Tensor winners = to(equal(x, y), compute_dtype(x.dtype()));
                                 grads.add(0, winners * (dy / sum_to(winners, y.shape())));
                               }),
                        keepdim);
}

struct SquaredGap {
  VT_HD auto operator()(auto x, auto centre) const { return (x - centre) * (x - centre); }
};

struct ScaledGap {
  double scale;
  template <class T>
  VT_HD T operator()(T x, T centre, T factor) const {
    return (x - centre) * factor * T(scale);
  }
};

template <class T>
struct ArgMax {
  const T* x;
  int64_t* positions;
  detail::Along along;
  VT_HD void operator()(int64_t line) const {
    const T* values = x + along.start(line);
    int64_t best = 0;
    for (int64_t i = 1; i < along.length; ++i) {
      const Compute<T> leader = values[best * along.step];
      if (leader == leader && !(values[i * along.step] <= leader)) best = i;
    }
    positions[line] = best;
  }
};

Tensor position_of_largest(std::string_view op, const Tensor& x, int axis, bool keepdim) {
  const Reduced reduced(op, x.shape(), axis);
  require(reduced.count > 0, op, "there is nothing to choose from in ", x.shape());
  const detail::Along along(x, axis);
  const Tensor positions = detail::per_line(x, axis, DType::i64);
  dispatch_float(op, x.dtype(), [&]<class T>() {
    launch(x.device(), along.count,
           ArgMax<T>{x.data<T>(x.layout()), positions.mutable_data<int64_t>(x.layout()), along},
           along.length);
  });
  return reduced.finish(positions, keepdim);
}

}  // namespace

Tensor sum(const Tensor& x, const Ints& axes, bool keepdim) {
  if (!is_float(x.dtype())) return to(sum(as_float(x), axes, keepdim), DType::i64);
  const Reduced reduced("sum", x.shape(), axes);
  return reduced.finish(scaled_sum("sum", x, reduced.kept, 1), keepdim);
}

Tensor mean(const Tensor& x, const Ints& axes, bool keepdim) {
  if (!is_float(x.dtype())) return to(mean(as_float(x), axes, keepdim), DType::f32);
  const Reduced reduced("mean", x.shape(), axes);
  return reduced.finish(scaled_sum("mean", x, reduced.kept, 1 / static_cast<double>(reduced.count)),
                        keepdim);
}

Tensor variance(const Tensor& x, const Ints& axes, bool keepdim) {
  if (!is_float(x.dtype())) return to(variance(as_float(x), axes, keepdim), DType::f32);
  constexpr std::string_view kOp = "variance";
  const Reduced reduced(kOp, x.shape(), axes);
  const Tensor centre = mean(detach(x), axes, true);
  // The gaps sum to zero, so nothing passes through the centre.
  const auto backward = [=](const Tensor& dy, Gradients& grads) {
    const ScaledGap slope{2 / static_cast<double>(reduced.count)};
    grads.add(0, detail::map_as<true>(kOp, slope, x, centre, dy));
  };
  const Tensor y = mean(detail::map_as<true>(kOp, SquaredGap{}, x, centre), axes, true);
  return reduced.finish(record(kOp, {x}, y, backward), keepdim);
}

Tensor norm(const Tensor& x, const Ints& axes, bool keepdim) {
  const Reduced reduced("norm", x.shape(), axes);
  const Tensor y = sqrt(sum(square(detach(x)), axes, true));
  return reduced.finish(
      record("norm", {x}, y,
             [x, y](const Tensor& dy, Gradients& grads) { grads.add(0, x * where(y, dy / y, 0)); }),
      keepdim);
}

Tensor max(const Tensor& x, const Ints& axes, bool keepdim) {
  return to(largest("max", as_float(x), axes, keepdim), x.dtype());
}

Tensor min(const Tensor& x, const Ints& axes, bool keepdim) {
  return to(-largest("min", -as_float(x), axes, keepdim), x.dtype());
}

Tensor argmax(const Tensor& x, int axis, bool keepdim) {
  return position_of_largest("argmax", as_float(x), axis, keepdim);
}

Tensor argmin(const Tensor& x, int axis, bool keepdim) {
  return position_of_largest("argmin", -as_float(detach(x)), axis, keepdim);
}

Tensor sum_to(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  require(detail::broadcasts_to(shape, x.shape()), "sum_to", shape, " does not broadcast to ",
          x.shape());
  Shape kept = shape;
  while (kept.rank() < x.rank()) kept = Shape(1).followed_by(kept);
  return reshape(scaled_sum("sum_to", x, kept, 1), shape);
}

}  // namespace vt
