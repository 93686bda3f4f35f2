#include <cfloat>

#include <vistape/ops/soft_argmin.h>
#include <vistape/ops/support/along.h>
#include <vistape/ops/support/axis_map.h>
#include <vistape/ops/support/special.h>

namespace vt {
namespace {

using namespace detail;

// Calls visit(d, cost, share) for each resized disparity of one pixel, in order: it lies `share` of
// the way from a stored disparity to the next. Calls leave(low) after the last one from `low`.
template <class T, class Visit, class Leave, class A = Compute<T>>
VT_HD void for_each_level(const AxisMap& map, const T* costs, int64_t step, const Visit& visit,
                          const Leave& leave) {
  const auto stored = [&](int64_t low) { return costs[smaller(low, map.in - 1) * step]; };
  const A scale = 1 / A(map.unit);
  int64_t past = map.start;
  int d = 0;
  A below = stored(0), above = stored(1);
  for (int64_t low = 0; low < map.in; ++low, past -= map.unit) {
    const T ahead = stored(low + 2);  // Early, since a GPU would wait for each level in turn.
    const A rate = low + 1 < map.in ? scale : 0;
    for (; past < map.unit && d < map.out; ++d, past += map.slope) {
      const A share = A(larger(static_cast<int>(past), 0)) * rate;
      visit(A(d), share == 0 ? below : (1 - share) * below + share * above, share);
    }
    leave(low);
    below = above;
    above = ahead;
  }
}

// A pixel's weights are exp(least - cost), which keeps them in range.
template <class A>
struct Weights {
  A least, total, mean;
};

template <class T>
struct SoftArgmin {
  using A = Compute<T>;
  Along along;
  AxisMap map;
  const T* cost;
  A* expectation;
  Weights<A>* weights;

  VT_HD void operator()(int64_t line) const {
    A least = std::is_same_v<A, float> ? A(FLT_MAX) : A(DBL_MAX);
    A total = 0;
    A moment = 0;
    const auto visit = [&](A d, A value, A) {
      if (value < least) {
        const A shrink = exponential(value - least);
        total *= shrink;
        moment *= shrink;
        least = value;
      }
      const A weight = exponential(least - value);
      total += weight;
      moment += d * weight;
    };
    for_each_level(map, cost + along.start(line), along.step, visit, [](int64_t) {});
    expectation[line] = moment / total;
    weights[line] = {least, total, moment / total};
  }
};

template <class T>
struct SoftArgminBackward {
  using A = Compute<T>;
  Along along;
  AxisMap map;
  const T* cost;
  const Weights<A>* weights;
  const A* dy;
  T* dcost;

  VT_HD void operator()(int64_t line) const {
    const int64_t start = along.start(line);
    const Weights<A> found = weights[line];
    const A scale = dy[line] / found.total;
    A here = 0;
    A next = 0;
    const auto visit = [&](A d, A value, A share) {
      const A slope = scale * exponential(found.least - value) * (found.mean - d);
      here += (1 - share) * slope;
      next += share * slope;
    };
    for_each_level(map, cost + start, along.step, visit, [&](int64_t low) {
      dcost[start + low * along.step] = T(here);
      here = next;
      next = 0;
    });
  }
};

}  // namespace

Tensor soft_argmin(const Tensor& cost, const SoftArgminOptions& options) {
  constexpr std::string_view kOp = "soft_argmin";
  const ProfileRange range(kOp);
  require_rank(kOp, "the cost", cost, 4, "[N, D, H, W]");
  require(cost.size(1) > 0, kOp, "needs at least one disparity, got ", cost.shape());
  const auto map = AxisMap::of(cost.size(1), options.disparities.value_or(cost.size(1)));
  require_option(kOp, "disparities", map.out, 1);
  const Along along(cost, 1);
  const Layout layout = cost.layout();
  const Tensor y =
      empty({cost.size(0), cost.size(2), cost.size(3)}, cost.options(compute_dtype(cost.dtype())));
  const Tensor weights = empty({along.count, 3}, y.options());
  dispatch_float(kOp, cost.dtype(), [&]<class T>() {
    launch(cost.device(), along.count,
           SoftArgmin<T>{along, map, cost.data<T>(layout), y.mutable_data<Compute<T>>(),
                         static_cast<Weights<Compute<T>>*>(weights.mutable_bytes())},
           32 * map.out);
  });
  return record(kOp, {cost}, y, [=](const Tensor& dy, Gradients& grads) {
    const Tensor dcost = empty(cost.shape(), cost.options(layout));
    dispatch_float("soft_argmin", cost.dtype(), [&]<class T>() {
      launch(cost.device(), along.count,
             SoftArgminBackward<T>{along, map, cost.data<T>(layout),
                                   static_cast<const Weights<Compute<T>>*>(weights.bytes()),
                                   dy.data<Compute<T>>(), dcost.mutable_data<T>(layout)},
             32 * map.out);
    });
    grads.add(0, dcost);
  });
}

}  // namespace vt
