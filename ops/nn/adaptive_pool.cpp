#include <vistape/ops/ops.h>
#include <vistape/ops/support/op.h>
#include <vistape/ops/support/sliding.h>

namespace vt {
namespace {

Tensor pooled_along(const Tensor& x, int axis, int64_t out) {
  const int64_t in = x.size(axis);
  const auto in_windows = [&](const Tensor& y) {
    const Shape cut = {out, y.size(axis) / out};
    return reshape(y, y.shape().sub(0, axis).followed_by(cut).followed_by(y.shape().sub(axis + 1)));
  };
  if (in % out == 0) return mean(in_windows(x), axis + 1);
  // Windows differ in length, so all are taken at the longest, and the excess is masked.
  const TensorOptions exact = x.options(DType::f64);
  const Tensor windows = unsqueeze(arange(out, exact), 1);
  const Tensor first = floor(windows * in / out);
  const Tensor end = floor(((windows + 1) * in + out - 1) / out);
  const Tensor places = first + arange(in / out + 2, exact);
  const Tensor taken = take(x, axis, to(reshape(minimum(places, in - 1), {-1}), DType::i64));
  const auto spread = [&](const Tensor& y) {
    return reshape(to(y, x.dtype()),
                   y.shape().followed_by(Shape{1, 1}.sub(0, x.rank() - 1 - axis)));
  };
  return sum(where(spread(places < end), in_windows(taken), 0) / spread(end - first), axis + 1);
}

}  // namespace

Tensor adaptive_avg_pool(const Tensor& x, const Ints& size) {
  constexpr std::string_view kOp = "adaptive_avg_pool";
  const Ints sizes = per_axis(kOp, "size", size, detail::spatial_rank(kOp, x.shape()), 1);
  require(x.shape().sub(2).numel() > 0, kOp, "the input has no pixels: ", x.shape());
  Tensor y = to(x, compute_dtype(float_inputs(kOp, {x})));
  for (int axis = 2; axis < x.rank(); ++axis) y = pooled_along(y, axis, sizes[axis - 2]);
  return to(y, x.options(Layout::channels_last));
}

}  // namespace vt
