// take is a gather whose indices repeat along the other axes.
#include <numeric>

#include <vistape/ops/layout.h>
#include <vistape/ops/support/along.h>
#include <vistape/tensor/index_guard.h>
#include <vistape/tensor/scatter.h>

namespace vt {
namespace {

using namespace detail;

struct Sources {
  Walk<3> walk;  // Of the result, of x with the axis held at 0, and of the indices.
  const int64_t* indices;
  int64_t length, stride;
  IndexGuard guard;

  /// Calls visit(place in the result, place in x, whether the index is good).
  template <class Visit>
  VT_HD void for_each(int64_t row, Lanes lanes, const Visit& visit) const {
    int64_t start[3];
    walk.row_starts(row, start);
    const auto pick = [&](Lanes columns, int64_t index, int64_t step) {
      const bool is_good = guard.admits(index, length);
      const int64_t first = start[1] + (is_good ? index : 0) * stride;
      for (const int64_t i : columns) visit(start[0] + i, first + i * step, is_good);
    };
    if (walk.steps[1] == 1 && walk.steps[2] == 0) return pick(lanes, indices[start[2]], 1);
    for (const int64_t i : lanes)
      pick(Lanes{i, i + 1, 1}, indices[start[2] + i * walk.steps[2]], walk.steps[1]);
  }
};

template <class T>
struct Gather {
  Sources sources;
  const T* x;
  T* y;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    sources.for_each(row, lanes, [&](int64_t to, int64_t from, bool is_good) {
      y[to] = is_good ? x[from] : T(0.0F);
    });
  }
};

template <class T>
struct GatherBackward {
  Sources sources;
  const T* dy;
  VT_HD void operator()(int64_t row, Lanes lanes, Scatter<Compute<T>> dx) const {
    sources.for_each(row, lanes, [&](int64_t to, int64_t from, bool is_good) {
      if (is_good) dx.add(from, dy[to]);
    });
  }
};

}  // namespace

Tensor detail::picked(const char* op, const Tensor& x, int axis, const Tensor& indices,
                      const Shape& shape) {
  require_same_device(op, {x, indices});
  require(!is_float(indices.dtype()), op, "indices must be integers, got ", indices.dtype());
  const Layout layout = x.layout();
  const Tensor wide = converted(indices, x.options(DType::i64, layout));
  const Tensor y = empty(shape, x.options(layout));
  const Walk<3> walk(simplified(
      {View::of(y), {shape, x.strides().with(axis, 0)}, View::of(wide).broadcast_to(shape)}));
  const Rows rows{y.numel() == 0 ? 0 : walk.rows(), walk.width(), 4};
  const int64_t runs = std::gcd(rows.count, Along(y, axis).outer());
  const auto sources = [=, length = x.size(axis), stride = x.strides()[axis]] {
    return Sources{walk, wide.data<int64_t>(layout), length, stride, {op, wide.device()}};
  };
  dispatch_any(x.dtype(), [&]<class T>() {
    launch_grid(x.device(), rows,
                Gather<T>{sources(), x.data<T>(layout), y.mutable_data<T>(layout)});
  });
  sources().guard.check();

  return record(op, {x}, y, [=, whole = x.shape()](const Tensor& dy, Gradients& grads) {
    const Tensor dx = zeros(whole, dy.options(compute_dtype(dy.dtype()), layout));
    dispatch_float(op, dy.dtype(), [&]<class T>() {
      scatter_add<Compute<T>>(dy.device(), dx, {rows, runs, layout},
                              GatherBackward<T>{sources(), dy.data<T>(layout)});
    });
    grads.add(0, dx);
  });
}

Tensor gather(const Tensor& x, int axis, const Tensor& indices) {
  axis = x.shape().axis("gather", axis);
  const Shape room = x.shape().with(axis, INT64_MAX);
  require(std::equal(room.begin(), room.end(), indices.shape().begin(), indices.shape().end(),
                     std::greater_equal()),
          "gather", "indices must have as many axes as x, and fit in it except along axis ", axis,
          "; got ", indices.shape(), " for ", x.shape());
  return picked("gather", x, axis, indices, indices.shape());
}

Tensor take(const Tensor& x, int axis, const Tensor& indices) {
  axis = x.shape().axis("take", axis);
  require_rank("take", "indices", indices, 1, "one-dimensional");
  Shape along_axis = indices.shape();
  while (along_axis.rank() < x.rank() - axis) along_axis.push_back(1);
  return picked("take", x, axis, alias(indices, along_axis), x.shape().with(axis, indices.numel()));
}

}  // namespace vt
