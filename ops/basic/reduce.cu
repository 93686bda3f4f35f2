#include <limits>
#include <utility>

#include <vistape/ops/arithmetic.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/reduce.h>
#include <vistape/ops/support/along.h>
#include <vistape/ops/unary.h>
#include <vistape/tensor/backend/totals.h>
#include <vistape/tensor/map.h>

namespace vt {
namespace {

using namespace detail;

struct Sum {
  template <class A>
  static constexpr A kStart = 0;
  template <class A>
  VT_HD A operator()(A a, A b) const {
    return a + b;
  }
};

struct Max {
  template <class A>
  static constexpr A kStart = std::is_integral_v<A> ? A(INT64_MIN)
                                                    : -std::numeric_limits<A>::infinity();
  template <class A>
  VT_HD A operator()(A a, A b) const {
    return a >= b || a != a ? a : b;
  }
};

template <class A, int V, class Combine>
struct Folded {
  Pack<A, V> values;
  VT_HD Folded() {
    for (int i = 0; i < V; ++i) values[i] = Combine::template kStart<A>;
  }
  VT_HD Folded(const Pack<A, V>& terms) : values(terms) {}
  VT_HD void operator+=(const Folded& other) {
    for (int i = 0; i < V; ++i) values[i] = Combine{}(values[i], other.values[i]);
  }
};

// Folding rows in runs, then the runs likewise, keeps rounding errors small.
template <class T, int V, class Combine>
struct FoldRuns {
  static constexpr int64_t kPacks = 1024;
  const T* x;
  Compute<T>* totals;
  int64_t packs, runs;

  VT_HD void operator()(int64_t run, Lanes lanes) const {
    const int64_t first = run % runs * kPacks;
    Folded<Compute<T>, V, Combine> total;
    for (const int64_t i : Lanes{lanes.first, smaller(+kPacks, packs - first), lanes.count})
      total += load<V>(x + (run / runs * packs + first + i) * V);
    for (int i = 1; i < V; ++i) total.values[0] = Combine{}(total.values[0], total.values[i]);
    const Compute<T> whole = lanes.fold(total.values[0], Combine{});
    if (lanes.leads()) totals[run] = whole;
  }
};

// From [outer, length, inner] to [outer, inner].
template <class Combine>
Tensor fold_middle_axis(const Tensor& x, int64_t outer, int64_t length, int64_t inner) {
  Tensor totals;
  int64_t runs = 1;
  const int64_t neighbours = packable(x, inner > 1 ? inner : length);
  const auto pass = [&]<class T, int V>() {
    using Runs = FoldRuns<T, V, Combine>;
    using Totals = Folded<Compute<T>, V, Combine>;
    if (inner == 1) runs = larger<int64_t>(1, ceil_div(length / V, Runs::kPacks));
    totals = empty({outer * runs * inner}, x.options(dtype_of<Compute<T>>()));
    const T* values = x.data<T>(x.layout());
    if (inner == 1) {
      launch_rows(x.device(),
                  {outer * runs, smaller(length / V, +Runs::kPacks), 1,
                   lanes_for_bytes(length * sizeof(T))},
                  Runs{values, totals.mutable_data<Compute<T>>(), length / V, runs});
    } else {
      walk_columns(x.device(), {length, inner / V, outer, 32}, ReadPacks<T, V, Totals>{{}, values},
                   KeepTotals<Totals>{static_cast<Totals*>(totals.mutable_bytes())});
    }
  };
  x.dtype() == DType::i64 ? pass.template operator()<int64_t, 1>()
                          : dispatch_packed("reduce", x.dtype(), neighbours, pass);
  return runs == 1 ? totals : fold_middle_axis<Combine>(totals, outer, runs, 1);
}

// Folds each stretch of reduced axes that are neighbours in memory. The result is in i64, f32 or
// f64.
template <class Combine>
Tensor fold(const Tensor& x, const Shape& kept) {
  Ints order;
  for (int axis = 0; axis < x.rank(); ++axis) order.push_back(axis);
  if (x.layout() == Layout::channels_last) order = Ints(0).followed_by(order.sub(2)).followed_by(1);
  const Shape sizes = View::of(x).permuted(order).shape;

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
  return alias(totals, kept, x.layout());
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
Tensor as_number(const Tensor& x) { return is_float(x.dtype()) ? x : to(x, DType::i64); }
// In the opposite order. The lowest integer has no negative.
Tensor reversed(const Tensor& x) { return is_float(x.dtype()) ? -x : -1 - as_number(x); }

Tensor scaled_sum(std::string_view op, const Tensor& x, const Shape& kept, double scale) {
  Tensor total = fold<Sum>(x, kept);
  if (scale != 1) total = total * scale;
  const auto backward = [scale, shape = x.shape(), layout = x.layout()](const Tensor& dy,
                                                                        Gradients& grads) {
    const Tensor share = scale == 1 ? dy : dy * scale;
    grads.add(0, gathered(share, View::of(share).broadcast_to(shape), layout));
  };
  return record(op, {x}, converted(total, x.dtype()), backward);
}

Tensor largest(std::string_view op, const Tensor& x, const Ints& axes, bool keepdim) {
  const Reduced reduced(op, x.shape(), axes);
  require(reduced.count > 0, op, "there is nothing to choose from in ", x.shape());
  const Tensor y = converted(fold<Max>(x, reduced.kept), x.dtype());
  return reduced.finish(record(op, {x}, y,
                               [x, y](const Tensor& dy, Gradients& grads) {
                                 const Tensor winners = to(equal(x, y), compute_dtype(x.dtype()));
                                 grads.add(0, winners * (dy / sum_to(winners, y.shape())));
                               }),
                        keepdim);
}

struct SquaredGap {
  VT_HD auto operator()(auto x, auto centre) const { return (x - centre) * (x - centre); }
  VT_HD auto operator()(auto x, auto centre, auto dy) const { return 2 * (x - centre) * dy; }
};

template <class T>
struct ArgMax {
  const T* x;
  int64_t* positions;
  Along along;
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
  const Along along(x, axis);
  const Tensor positions = empty(reduced.kept, x.options(DType::i64, x.layout()));
  dispatch_number(op, x.dtype(), [&]<class T>() {
    launch(x.device(), along.count,
           ArgMax<T>{x.data<T>(x.layout()), positions.mutable_data<int64_t>(x.layout()), along},
           along.length);
  });
  return reduced.finish(positions, keepdim);
}

}  // namespace

Tensor detail::wide_sum(const Tensor& x, const Shape& kept) { return fold<Sum>(x, kept); }

Tensor sum(const Tensor& x, const Ints& axes, bool keepdim) {
  const Reduced reduced("sum", x.shape(), axes);
  return reduced.finish(scaled_sum("sum", as_number(x), reduced.kept, 1), keepdim);
}

Tensor mean(const Tensor& x, const Ints& axes, bool keepdim) {
  if (!is_float(x.dtype())) return to(mean(as_float(x), axes, keepdim), DType::f32);
  const Reduced reduced("mean", x.shape(), axes);
  return reduced.finish(scaled_sum("mean", x, reduced.kept, 1 / static_cast<double>(reduced.count)),
                        keepdim);
}

Tensor variance(const Tensor& x, const Ints& axes, bool keepdim) {
  if (!is_float(x.dtype())) return to(variance(as_float(x), axes, keepdim), DType::f32);
  const Reduced reduced("variance", x.shape(), axes);
  const Tensor centre = mean(detach(x), axes, true);
  const Tensor y = mean(map_as<true>("variance", SquaredGap{}, x, centre), axes, true);
  // The gaps sum to zero, so nothing passes through the centre.
  const auto backward = [=](const Tensor& dy, Gradients& grads) {
    grads.add(0, map_as<true>("variance", SquaredGap{}, x, centre, dy / reduced.count));
  };
  return reduced.finish(record("variance", {x}, y, backward), keepdim);
}

Tensor norm(const Tensor& x, const Ints& axes, bool keepdim) {
  const Reduced reduced("norm", x.shape(), axes);
  const Tensor y = sqrt(sum(square(detach(x)), axes, true));
  return reduced.finish(
      record("norm", {x}, y,
             [x, y](const Tensor& dy, Gradients& grads) { grads.add(0, x * where(y, dy / y, 0)); }),
      keepdim);
}

Tensor logsumexp(const Tensor& x, const Ints& axes, bool keepdim) {
  const Reduced reduced("logsumexp", x.shape(), axes);
  const Tensor wide = to(x, compute_dtype(x.dtype())), peak = fold<Max>(detach(wide), reduced.kept);
  // Subtracting the peak keeps the exponentials in range; subtracting infinity would give NaN.
  const Tensor shift = where(isfinite(peak), peak, 0);
  const Tensor y = log(sum(exp(wide - shift), axes, true)) + shift;
  return reduced.finish(is_float(x.dtype()) ? to(y, x.dtype()) : y, keepdim);
}

Tensor max(const Tensor& x, const Ints& axes, bool keepdim) {
  return to(largest("max", as_number(x), axes, keepdim), x.dtype());
}

Tensor min(const Tensor& x, const Ints& axes, bool keepdim) {
  return to(reversed(largest("min", reversed(x), axes, keepdim)), x.dtype());
}

Tensor argmax(const Tensor& x, int axis, bool keepdim) {
  return position_of_largest("argmax", as_number(x), axis, keepdim);
}

Tensor argmin(const Tensor& x, int axis, bool keepdim) {
  return position_of_largest("argmin", reversed(detach(x)), axis, keepdim);
}

Tensor sum_to(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  require(broadcasts_to(shape, x.shape()), "sum_to", shape, " does not broadcast to ", x.shape());
  Shape kept = shape;
  while (kept.rank() < x.rank()) kept = Shape(1).followed_by(kept);
  return reshape(scaled_sum("sum_to", x, kept, 1), shape);
}

}  // namespace vt
