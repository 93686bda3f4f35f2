#include <vistape/ops/arithmetic.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/reduce.h>
#include <vistape/ops/support/op.h>
#include <vistape/ops/unary.h>
#include <vistape/tensor/backend/strips.h>

namespace vt {
namespace {

using namespace detail;

View interior(const Tensor& padded, const Ints& amounts) {
  View view = View::of(padded);
  for (int pair = 0; pair < amounts.rank() / 2; ++pair) {
    const int axis = padded.rank() - 1 - pair;
    const Ints sides = amounts.sub(2 * pair, 2 * pair + 2);
    view = view.narrowed(axis, sides[0], padded.size(axis) - sides[0] - sides[1]);
  }
  return view;
}

Tensor pad_from_inside(const Tensor& x, int axis, int64_t before, int64_t after, PadMode mode) {
  if (before == 0 && after == 0) return x;
  const int64_t last = x.size(axis) - 1;
  require(last >= 0, "pad", "cannot repeat the border of an empty axis, in ", x.shape());
  require(mode != PadMode::reflect || std::max(before, after) <= last, "pad",
          "a reflection must be shorter than the axis, got ", std::max(before, after),
          " for a size of ", last + 1);
  const Tensor position = arange(before + last + 1 + after, x.options(DType::f64)) - before;
  const Tensor source = mode == PadMode::replicate ? clamp(position, 0, static_cast<double>(last))
                                                   : last - abs(last - abs(position));
  return take(x, axis, to(source, DType::i64));
}

}  // namespace

Tensor to(const Tensor& x, const TensorOptions& options) {
  const bool same_layout = x.layout() == options.layout || x.rank() < 3;
  if (x.device() == options.device && x.dtype() == options.dtype && same_layout) return x;
  return record(
      "to", {x}, converted(x, options),
      [device = x.device()](const Tensor& dy, Gradients& grads) { grads.add(0, to(dy, device)); });
}

Tensor to(const Tensor& x, Device device) { return to(x, {device, x.dtype(), x.layout()}); }
Tensor to(const Tensor& x, DType dtype) { return to(x, x.options(dtype, x.layout())); }
Tensor to(const Tensor& x, Layout layout) { return to(x, x.options(layout)); }

Tensor clone(const Tensor& x) {
  return record("clone", {x}, gathered(x, View::of(x), x.layout()),
                [](const Tensor& dy, Gradients& grads) { grads.add(0, dy); });
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  Shape sizes = shape;
  if (const auto* unknown = std::find(shape.begin(), shape.end(), -1); unknown != shape.end()) {
    const int64_t others = -shape.numel();
    if (others > 0) sizes[unknown - shape.begin()] = x.numel() / others;
  }
  const bool negative =
      std::any_of(sizes.begin(), sizes.end(), [](int64_t size) { return size < 0; });
  require(!negative && sizes.numel() == x.numel(), "reshape", "the ", x.numel(), " elements of ",
          x.shape(), " do not fill ", shape);
  // Regrouping only the axes after the channels leaves channels-last memory as it is.
  const bool keeps_channels = sizes.rank() >= 3 && sizes.sub(0, 2) == x.shape().sub(0, 2);
  const Layout layout = keeps_channels ? x.layout() : Layout::planar;
  return record("reshape", {x}, alias(converted(x, layout), sizes, layout),
                [original = x.shape()](const Tensor& dy, Gradients& grads) {
                  grads.add(0, reshape(dy, original));
                });
}

Tensor squeeze(const Tensor& x, int axis) {
  axis = x.shape().axis("squeeze", axis);
  require(x.size(axis) == 1, "squeeze", "axis ", axis, " of ", x.shape(), " must have size 1");
  return reshape(x, x.shape().sub(0, axis).followed_by(x.shape().sub(axis + 1)));
}

Tensor unsqueeze(const Tensor& x, int axis) {
  axis = x.shape().followed_by(1).axis("unsqueeze", axis);
  return reshape(x, x.shape().sub(0, axis).followed_by(1).followed_by(x.shape().sub(axis)));
}

Tensor detail::permuted(const Tensor& x, const Ints& order, bool may_alias) {
  Ints inverse;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto* place = std::find_if(order.begin(), order.end(), [&](int64_t named) {
      return x.shape().axis("permute", named) == axis;
    });
    if (place != order.end()) inverse.push_back(place - order.begin());
  }
  require(order.rank() == x.rank() && inverse.rank() == x.rank(), "permute",
          "the order must name each axis of ", x.shape(), " once, got ", order);
  // Between NCHW and NHWC, or maps and tokens, choosing the layout leaves the memory as it is.
  const View view = View::of(x).permuted(order);
  const bool has_channels = x.rank() >= 4 || (x.rank() == 3 && inverse[0] == 0);
  const Layout layout =
      has_channels && view.strides[1] == 1 && view.shape[1] > 1 ? kNhwc : Layout::planar;
  const bool is_in_order =
      simplified({{view.shape, strides_of(view.shape, layout)}, view})[1].strides == Shape(1);
  const Tensor y = is_in_order ? alias(may_alias ? x : lazy_copy(x), view.shape, layout)
                               : gathered(x, view, layout);
  return record("permute", {x}, y, [inverse](const Tensor& dy, Gradients& grads) {
    grads.add(0, permuted(dy, inverse));
  });
}

Tensor permute(const Tensor& x, const Ints& order) { return permuted(x, order, false); }

Tensor transpose(const Tensor& x, int a, int b) {
  Ints order;
  for (int axis = 0; axis < x.rank(); ++axis) order.push_back(axis);
  std::swap(order[x.shape().axis("transpose", a)], order[x.shape().axis("transpose", b)]);
  return permute(x, order);
}

Tensor expand(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  require(broadcasts_to(x.shape(), shape), "expand", x.shape(), " does not broadcast to ", shape);
  return record("expand", {x}, gathered(x, View::of(x).broadcast_to(shape), x.layout()),
                [original = x.shape()](const Tensor& dy, Gradients& grads) {
                  grads.add(0, sum_to(dy, original));
                });
}

Tensor flip(const Tensor& x, const Ints& axes) {
  View view = View::of(x);
  for (const int64_t named : axes) {
    const int axis = x.shape().axis("flip", named);
    view = view.narrowed(axis, x.size(axis) - 1, x.size(axis), -1);
  }
  return record("flip", {x}, gathered(x, view, x.layout()),
                [axes](const Tensor& dy, Gradients& grads) { grads.add(0, flip(dy, axes)); });
}

Tensor slice(const Tensor& x, int axis, int64_t start, int64_t stop, int64_t step) {
  axis = x.shape().axis("slice", axis);
  require(step > 0, "slice", "the step must be positive, got ", step, "; use flip() to reverse");
  const int64_t size = x.size(axis);
  const auto bound = [size](int64_t at) {
    return std::clamp<int64_t>(at < 0 ? at + size : at, 0, size);
  };
  start = bound(start);
  step = std::min(step, size + 1);
  const int64_t length = std::max<int64_t>(0, (bound(stop) - start + step - 1) / step);
  const auto part = [=](const Tensor& whole) {
    return View::of(whole).narrowed(axis, start, length, step);
  };
  const auto backward = [=, shape = x.shape()](const Tensor& dy, Gradients& grads) {
    const Tensor dx = empty(shape, dy.options(dy.layout()));
    if (step == 1) {
      move_strips(Way::join, dx, axis, {{{}, start}, {dy, length}, {{}, size - start - length}});
    } else {
      dx.fill(0);
      copy_view(dx, part(dx), dy, View::of(dy));
    }
    grads.add(0, dx);
  };
  return record("slice", {x}, gathered(x, part(x), x.layout()), backward);
}

std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& sizes, int axis) {
  axis = x.shape().axis("split", axis);
  std::vector<Tensor> pieces;
  std::vector<Strip> strips;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    require(size >= 0 && size <= x.size(axis) - start, "split", "a piece of ", size, " at ", start,
            " does not fit axis ", axis, " of ", x.shape());
    pieces.push_back(empty(x.shape().with(axis, size), x.options(x.layout())));
    strips.push_back({pieces.back(), size});
    start += size;
  }
  require(start == x.size(axis), "split", "the sizes add up to ", start, ", not to axis ", axis,
          " of ", x.shape());
  move_strips(Way::cut, x, axis, strips);
  return record_many("split", {x}, pieces, [axis](const std::vector<Tensor>& dy, Gradients& grads) {
    grads.add(0, concat(dy, axis));
  });
}

std::vector<Tensor> split(const Tensor& x, int64_t parts, int axis) {
  axis = x.shape().axis("split", axis);
  require(parts > 0 && x.size(axis) % parts == 0, "split", "axis ", axis, " of ", x.shape(),
          " does not divide into ", parts, " equal parts");
  return split(x, std::vector(parts, x.size(axis) / parts), axis);
}

Tensor concat(const std::vector<Tensor>& parts, int axis) { return joined(parts, axis, 1); }

Tensor detail::joined(const std::vector<Tensor>& parts, int axis, int64_t multiple) {
  require(!parts.empty(), "concat", "needs at least one tensor");
  require_same_device("concat", parts);
  const Shape& first = parts[0].shape();
  axis = first.axis("concat", axis);
  TensorOptions options = parts[0].options();
  std::vector<int64_t> sizes;
  int64_t total = 0;
  for (const Tensor& part : parts) {
    require(part.rank() == first.rank() && part.shape().with(axis, first[axis]) == first, "concat",
            "shapes may differ only in axis ", axis, ", got ", first, " and ", part.shape());
    options.dtype = std::max(options.dtype, part.dtype());
    options.layout = std::max(options.layout, part.layout());
    sizes.push_back(part.size(axis));
    total += part.size(axis);
  }

  std::vector<Strip> strips;
  strips.reserve(parts.size() + 1);
  for (const Tensor& part : parts)
    strips.push_back({converted(part, options.dtype), part.size(axis)});
  strips.push_back({{}, shortfall(total, multiple)});
  const Tensor whole = empty(first.with(axis, total + strips.back().size), options);
  move_strips(Way::join, whole, axis, strips);
  return record("concat", parts, whole, [sizes, axis](const Tensor& dy, Gradients& grads) {
    std::vector<Strip> cuts(sizes.size());
    for (int i = 0; i < std::ssize(sizes); ++i) {
      cuts[i].size = sizes[i];
      if (grads.needed(i))
        cuts[i].part = empty(dy.shape().with(axis, sizes[i]), dy.options(dy.layout()));
    }
    move_strips(Way::cut, dy, axis, cuts);
    for (int i = 0; i < std::ssize(sizes); ++i) grads.add(i, std::exchange(cuts[i].part, {}));
  });
}

Tensor stack(const std::vector<Tensor>& parts, int axis) {
  std::vector<Tensor> raised;
  for (const Tensor& part : parts) {
    require(part.shape() == parts[0].shape(), "stack", "shapes must be equal, got ",
            parts[0].shape(), " and ", part.shape());
    raised.push_back(unsqueeze(part, axis));
  }
  return concat(raised, axis);
}

Tensor pad(const Tensor& x, const Ints& amounts, const PadOptions& options) {
  require(amounts.rank() % 2 == 0 && amounts.rank() <= 2 * x.rank(), "pad",
          "amounts must be pairs (before, after), at most one for each axis of ", x.shape(),
          ", got ", amounts);
  Shape shape = x.shape();
  for (int i = 0; i < amounts.rank(); ++i) {
    require(amounts[i] >= 0, "pad", "amounts must not be negative, got ", amounts,
            "; use slice() to crop");
    shape[-1 - i / 2] += amounts[i];
  }
  if (shape == x.shape()) return x;
  if (options.mode != PadMode::constant) {
    Tensor y = x;
    for (int i = 0; i < amounts.rank(); i += 2)
      y = pad_from_inside(y, -1 - i / 2, amounts[i], amounts[i + 1], options.mode);
    return y;
  }
  const Tensor y = full(shape, options.value, x.options(x.layout()));
  copy_view(y, interior(y, amounts), x, View::of(x));
  return record("pad", {x}, y, [amounts](const Tensor& dy, Gradients& grads) {
    grads.add(0, gathered(dy, interior(dy, amounts), dy.layout()));
  });
}

}  // namespace vt
