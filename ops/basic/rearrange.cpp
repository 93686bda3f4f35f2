#include <vistape/ops/arithmetic.h>
#include <vistape/ops/rearrange.h>
#include <vistape/ops/support/op.h>
#include <vistape/ops/support/sliding.h>

namespace vt {

using namespace detail;

// Each axis that moves cuts the copy in two.
static void copy_rolled(const Tensor& y, const View& to, const Tensor& x, const View& from,
                        const Ints& moved, int axis = 0) {
  if (axis == x.rank()) return copy_view(y, to, x, from);
  const int64_t shift = moved[axis], rest = x.size(axis) - shift;
  copy_rolled(y, to.narrowed(axis, shift, rest), x, from.narrowed(axis, 0, rest), moved, axis + 1);
  if (shift > 0)
    copy_rolled(y, to.narrowed(axis, 0, shift), x, from.narrowed(axis, rest, shift), moved,
                axis + 1);
}

Tensor roll(const Tensor& x, const Ints& shifts, const Ints& axes) {
  require(shifts.rank() == axes.rank(), "roll", "needs a shift for each axis, got ", shifts,
          " and ", axes);
  Ints moved = x.shape(), back;
  for (int axis = 0; axis < x.rank(); ++axis) moved[axis] = 0;
  for (int i = 0; i < axes.rank(); ++i) {
    const int axis = x.shape().axis("roll", axes[i]);
    const int64_t size = std::max<int64_t>(x.size(axis), 1);
    back.push_back(-(shifts[i] % size));
    moved[axis] = (moved[axis] + size - back[i]) % size;
  }
  const Tensor y = empty(x.shape(), x.options(x.layout()));
  copy_rolled(y, View::of(y), x, View::of(x), moved);
  return record("roll", {x}, y,
                [=](const Tensor& dy, Gradients& grads) { grads.add(0, roll(dy, back, axes)); });
}

Tensor unfold(const Tensor& x, const Ints& kernel_size, const UnfoldOptions& options) {
  require_rank("unfold", "the input", x, 4, "[N, C, H, W]");
  const Sliding window = Sliding::over("unfold", x.shape(), kernel_size, options.stride,
                                       options.padding, options.dilation);
  const Sliding::Axis &rows = window.axes[1], &columns = window.axes[2];
  const Tensor padded =
      pad(to(x, Layout::planar), {columns.padding, columns.padding, rows.padding, rows.padding});
  const int64_t line = padded.size(3);
  const View taps{
      x.shape().sub(0, 2).followed_by({rows.kernel, columns.kernel, rows.out, columns.out}),
      padded.strides().sub(0, 2).followed_by(
          {rows.dilation * line, columns.dilation, rows.stride * line, columns.stride})};
  return reshape(strided("unfold", padded, taps),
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
