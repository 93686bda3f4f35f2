#include <vistape/ops/layout.h>
#include <vistape/ops/support/op.h>
#include <vistape/tensor/index_guard.h>
#include <vistape/tensor/scatter.h>

namespace vt {
namespace {

using namespace detail;

struct Sources {
  Walk<2> walk;  // Of the indices, and of x with the axis held at 0.
  const int64_t* indices;
  int64_t length, stride;
  IndexGuard guard;

  /// Calls visit(place in the result, place in x or -1 for a bad index).
  template <class Visit>
  VT_HD void for_each(int64_t row, Lanes lanes, const Visit& visit) const {
    int64_t start[2];
    walk.row_starts(row, start);
    for (const int64_t i : lanes) {
      const int64_t index = indices[start[0] + i];
      visit(start[0] + i,
            guard.admits(index, length) ? start[1] + i * walk.steps[1] + index * stride : -1);
    }
  }
};

template <class T>
struct Gather {
  Sources sources;
  const T* x;
  T* y;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    sources.for_each(row, lanes,
                     [&](int64_t to, int64_t from) { y[to] = from < 0 ? T(0.0F) : x[from]; });
  }
};

template <class T>
struct GatherBackward {
  Sources sources;
  const T* dy;
  VT_HD void operator()(int64_t row, Lanes lanes, Scatter<Compute<T>> dx) const {
    sources.for_each(row, lanes, [&](int64_t to, int64_t from) {
      if (from >= 0) dx.add(from, dy[to]);
    });
  }
};

}  // namespace

Tensor gather(const Tensor& x, int axis, const Tensor& indices) {
  constexpr const char* kOp = "gather";
  axis = x.shape().axis(kOp, axis);
  require_same_device(kOp, {x, indices});
  require(!is_float(indices.dtype()), kOp, "indices must be integers, got ", indices.dtype());
  const Shape room = x.shape().with(axis, INT64_MAX);
  require(std::equal(room.begin(), room.end(), indices.shape().begin(), indices.shape().end(),
                     std::greater_equal()),
          kOp, "indices must have as many axes as x, and fit in it except along axis ", axis,
          "; got ", indices.shape(), " for ", x.shape());
  const Layout layout = x.layout();
  const Tensor wide = converted(indices, x.options(DType::i64, layout));
  const Tensor y = empty(wide.shape(), x.options(layout));
  const Walk<2> walk(simplified({View::of(wide), {wide.shape(), x.strides().with(axis, 0)}}));
  const Rows rows{y.numel() == 0 ? 0 : walk.rows(), walk.width(), 4};
  const auto sources = [=, length = x.size(axis), stride = x.strides()[axis]] {
    return Sources{walk, wide.data<int64_t>(layout), length, stride, {kOp, wide.device()}};
  };
  dispatch_any(x.dtype(), [&]<class T>() {
    launch_grid(x.device(), rows,
                Gather<T>{sources(), x.data<T>(layout), y.mutable_data<T>(layout)});
  });
  sources().guard.check();

  return record(kOp, {x}, y, [=, shape = x.shape()](const Tensor& dy, Gradients& grads) {
    const Tensor dx = zeros(shape, dy.options(compute_dtype(dy.dtype()), layout));
    dispatch_float("gather", dy.dtype(), [&]<class T>() {
      scatter_add<Compute<T>>(dy.device(), dx, {rows, 1, layout},
                              GatherBackward<T>{sources(), dy.data<T>(layout)});
    });
    grads.add(0, dx);
  });
}

}  // namespace vt
