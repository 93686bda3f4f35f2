// One axis at a time, so that any rank and either layout is the same code. The backward pass
// gathers, so it needs no atomics.
#include <vistape/ops/ops.h>
#include <vistape/ops/support/along.h>
#include <vistape/ops/support/axis_map.h>
#include <vistape/ops/support/sliding.h>

namespace vt {
namespace {

using namespace detail;

template <class T, int V>
struct ResizeAxis {
  using A = Compute<T>;
  AxisMap map;
  int64_t inner;
  const T* x;
  T* y;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const int64_t outer = row / map.out;
    const int64_t position = map.position(row - outer * map.out);
    const int64_t low = position / map.unit;
    const A share = map.nearest ? 0 : A(position - low * map.unit) / A(map.unit);
    const T* below = x + (outer * map.in + low) * inner;
    T* out = y + row * inner;
    if (share == 0) {
      for (const int64_t i : lanes) store(out + i * V, load<V>(below + i * V));
      return;
    }
    for (const int64_t i : lanes) {
      auto values = load<V>(below + i * V) * (1 - share);
      values += load<V>(below + inner + i * V) * share;
      store(out + i * V, values);
    }
  }
};

template <class T, int V>
struct ResizeAxisBackward {
  using A = Compute<T>;
  AxisMap map;
  int64_t inner;
  const T* dy;
  T* dx;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const int64_t outer = row / map.in;
    const int64_t i = row - outer * map.in;
    const A scale = 1 / A(map.unit);
    const T* given = dy + outer * map.out * inner;
    const int64_t first = map.first_reading(i), last = map.first_past(i);
    for (const int64_t pack : lanes) {
      Pack<A, V> total = {};
      for (int64_t o = first; o < last; ++o)
        total += load<V>(given + o * inner + pack * V) * (A(map.weight(o, i)) * scale);
      store(dx + row * inner + pack * V, total);
    }
  }
};

Tensor resize_axis(const Tensor& x, int axis, int64_t size, const ResizeOptions& options) {
  const ProfileRange range("resize");
  const Along along(x, axis);
  const AxisMap map = AxisMap::of(along.length, size, options);
  const Layout layout = x.layout();
  const Tensor y = empty(x.shape().with(axis, size), x.options(layout));
  dispatch_packed("resize", x.dtype(), along.step, [&]<class T, int V>() {
    launch_grid(x.device(), {along.outer() * size, along.step / V, 4 * V},
                ResizeAxis<T, V>{map, along.step, x.data<T>(layout), y.mutable_data<T>(layout)});
  });
  return record("resize", {x}, y, [=, shape = x.shape()](const Tensor& dy, Gradients& grads) {
    const Tensor dx = empty(shape, dy.options(layout));
    dispatch_packed("resize.backward", dy.dtype(), along.step, [&]<class T, int V>() {
      launch_grid(dy.device(), {along.outer() * along.length, along.step / V, 8 * V},
                  ResizeAxisBackward<T, V>{map, along.step, dy.data<T>(layout),
                                           dx.mutable_data<T>(layout)});
    });
    grads.add(0, dx);
  });
}

}  // namespace

Tensor resize(const Tensor& x, const Ints& size, const ResizeOptions& options) {
  const int axes = spatial_rank("resize", x.shape());
  float_inputs("resize", {x});
  const Ints sizes = per_axis("resize", "size", size, axes, 1);
  require(x.shape().sub(2).numel() > 0, "resize", "the input has no pixels: ", x.shape());
  require(options.mode == Interpolation::linear || !options.align_corners, "resize",
          "align_corners applies to linear interpolation only");
  Tensor y = x;
  for (int axis = axes + 1; axis >= 2; --axis)
    if (sizes[axis - 2] != x.size(axis)) y = resize_axis(y, axis, sizes[axis - 2], options);
  return y;
}

Tensor resize_flow(const Tensor& flow, const Ints& size) {
  require(flow.rank() == 4 && flow.size(1) == 2, "resize_flow",
          "the flow must be [N, 2, H, W], got ", flow.shape());
  const Tensor resized = resize(flow, size);
  const auto factor = [&](int axis) {
    return static_cast<double>(resized.size(axis)) / static_cast<double>(flow.size(axis));
  };
  if (factor(2) == factor(3)) return resized * factor(2);
  return resized * where(reshape(arange(2, flow.options()), {2, 1, 1}),
                         full({}, factor(2), flow.options()), factor(3));
}

}  // namespace vt
