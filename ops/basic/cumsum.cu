#include <vistape/ops/layout.h>
#include <vistape/ops/reduce.h>
#include <vistape/ops/support/along.h>

namespace vt {
namespace {

template <class T>
struct RunningSum {
  detail::Along along;
  bool backwards;
  const T* x;
  T* y;
  VT_HD void operator()(int64_t line) const {
    const int64_t step = backwards ? -along.step : along.step;
    int64_t at = along.start(line) + (backwards ? (along.length - 1) * along.step : 0);
    std::conditional_t<std::is_integral_v<T>, T, double> total = 0;
    for (int64_t i = 0; i < along.length; ++i, at += step)
      y[at] = static_cast<T>(static_cast<Compute<T>>(total += x[at]));
  }
};

Tensor running_sum(const Tensor& x, int axis, bool backwards) {
  const Layout layout = x.layout();
  const detail::Along along(x, axis);
  Tensor y = empty(x.shape(), x.options(layout));
  dispatch_number("cumsum", x.dtype(), [&]<class T>() {
    launch(x.device(), along.count,
           RunningSum<T>{along, backwards, x.data<T>(layout), y.mutable_data<T>(layout)},
           along.length + 1);
  });
  return y;
}

}  // namespace

Tensor cumsum(const Tensor& x, int axis) {
  axis = x.shape().axis("cumsum", axis);
  if (!is_float(x.dtype())) return running_sum(to(x, DType::i64), axis, false);
  return record(
      "cumsum", {x}, running_sum(x, axis, false),
      [axis](const Tensor& dy, Gradients& grads) { grads.add(0, running_sum(dy, axis, true)); });
}

}  // namespace vt
