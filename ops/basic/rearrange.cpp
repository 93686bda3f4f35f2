#include <vistape/ops/arithmetic.h>
#include <vistape/ops/rearrange.h>
#include <vistape/ops/support/op.h>
#include <vistape/ops/support/sliding.h>

namespace vt {

using namespace detail;

Tensor roll(const Tensor& x, const Ints& shifts, const Ints& axes) {
  require(shifts.rank() == axes.rank(), "roll", "needs a shift for each axis, got ", shifts,
          " and ", axes);
  Tensor y = x;
  for (int i = 0; i < axes.rank(); ++i) {
    const int axis = x.shape().axis("roll", axes[i]);
    const int64_t size = x.size(axis);
    const int64_t moved = size == 0 ? 0 : (shifts[i] % size + size) % size;
    const std::vector<Tensor> parts = split(y, {size - moved, moved}, axis);
    y = concat({parts[1], parts[0]}, axis);
  }
  return y;
}

Tensor unfold(const Tensor& x, const Ints& kernel_size, const UnfoldOptions& options) {
  require_rank("unfold", "the input", x, 4, "[N, C, H, W]");
  const Sliding window = Sliding::over("unfold", x.shape(), kernel_size, options.stride,
                                       options.padding, options.dilation);
  const auto places = [&](const Sliding::Axis& axis) {
    const TensorOptions whole = x.options(DType::i64);
    return reshape(unsqueeze(arange(axis.kernel, whole) * axis.dilation, 1) +
                       arange(axis.out, whole) * axis.stride,
                   {-1});
  };
  const Sliding::Axis &rows = window.axes[1], &columns = window.axes[2];
  const Tensor padded = pad(x, {columns.padding, columns.padding, rows.padding, rows.padding});
  const Tensor taps =
      reshape(take(take(padded, 2, places(rows)), 3, places(columns)),
              {x.size(0), x.size(1), rows.kernel, rows.out, columns.kernel, columns.out});
  return reshape(transpose(taps, 3, 4),
                 {x.size(0), x.size(1) * window.taps(), rows.out * columns.out});
}

Tensor pixel_shuffle(const Tensor& x, int64_t factor) {
  require_rank("pixel_shuffle", "the input", x, 4, "[N, C, H, W]");
  require_option("pixel_shuffle", "factor", factor, 1);
  require(x.size(1) % (factor * factor) == 0, "pixel_shuffle",
          "the channels must be a multiple of the factor's square, got ", x.shape(), " and ",
          factor);
  const Shape maps = {x.size(0), x.size(1) / (factor * factor)};
  const Tensor cells = reshape(x, maps.followed_by({factor, factor, x.size(2), x.size(3)}));
  return reshape(permute(cells, {0, 1, 4, 2, 5, 3}),
                 maps.followed_by({x.size(2) * factor, x.size(3) * factor}));
}

Tensor pad_to_multiple(const Tensor& x, int64_t multiple, const PadOptions& options) {
  require(x.rank() >= 2, "pad_to_multiple", "needs two axes or more, got ", x.shape());
  require_option("pad_to_multiple", "multiple", multiple, 1);
  return pad(x, {0, shortfall(x.size(-1), multiple), 0, shortfall(x.size(-2), multiple)}, options);
}

}  // namespace vt
