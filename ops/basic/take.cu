#include <vistape/ops/layout.h>
#include <vistape/ops/support/along.h>
#include <vistape/tensor/index_guard.h>
#include <vistape/tensor/scatter.h>

namespace vt {
namespace {

// A row is one entry of the result's axis, in memory seen as [outer, count, inner].
struct Picks {
  const int64_t* indices;
  int64_t count, length, inner;
  IndexGuard guard;

  /// Where the row's source starts, or -1 for a bad index.
  VT_HD int64_t source(int64_t row) const {
    const int64_t index = indices[row % count];
    return guard.admits(index, length) ? (row / count * length + index) * inner : -1;
  }
};

template <class T>
struct Take {
  Picks picks;
  const T* x;
  T* y;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const int64_t source = picks.source(row);
    for (const int64_t i : lanes) y[row * picks.inner + i] = source < 0 ? T(0.0F) : x[source + i];
  }
};

template <class T>
struct TakeBackward {
  Picks picks;
  const T* dy;
  VT_HD void operator()(int64_t row, Lanes lanes, Scatter<Compute<T>> dx) const {
    const int64_t source = picks.source(row);
    if (source < 0) return;
    for (const int64_t i : lanes) dx.add(source + i, dy[row * picks.inner + i]);
  }
};

}  // namespace

Tensor take(const Tensor& x, int axis, const Tensor& indices) {
  axis = x.shape().axis("take", axis);
  require_same_device("take", {x, indices});
  require_rank("take", "indices", indices, 1, "one-dimensional");
  require(!is_float(indices.dtype()), "take", "indices must be integers, got ", indices.dtype());
  const Tensor wide = detail::converted(indices, DType::i64);
  const Layout layout = x.layout();
  const Tensor y = empty(x.shape().with(axis, indices.numel()), x.options(layout));
  const detail::Along along(y, axis);
  const Rows rows{along.outer() * along.length, along.step, 2};
  const auto picks = [wide, along, length = x.size(axis)] {
    return Picks{wide.data<int64_t>(), along.length, length, along.step, {"take", wide.device()}};
  };
  dispatch_any(x.dtype(), [&]<class T>() {
    launch_grid(x.device(), rows, Take<T>{picks(), x.data<T>(layout), y.mutable_data<T>(layout)});
  });
  picks().guard.check();

  return record("take", {x}, y, [=, shape = x.shape()](const Tensor& dy, Gradients& grads) {
    const Tensor dx = zeros(shape, dy.options(compute_dtype(dy.dtype()), layout));
    dispatch_float("take", dy.dtype(), [&]<class T>() {
      scatter_add<Compute<T>>(dy.device(), dx, {rows, along.outer(), layout},
                              TakeBackward<T>{picks(), dy.data<T>(layout)});
    });
    grads.add(0, dx);
  });
}

}  // namespace vt
