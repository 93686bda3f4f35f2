// take is a gather whose indices repeat along the other axes, and index_add is its gradient.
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
  int64_t pieces;  // Of each row, or a few long ones would leave a GPU few threads.
  VT_HD void operator()(int64_t piece, Lanes lanes, Scatter<Compute<T>> dx) const {
    const int64_t row = pieces == 1 ? piece : piece / pieces,
                  start = (piece - row * pieces) * lanes.last;
    const int64_t end = smaller(start + lanes.last, sources.walk.sizes[sources.walk.rank - 1]);
    sources.for_each(row, {start + lanes.first, end, lanes.count},
                     [&](int64_t to, int64_t from, bool is_good) {
                       if (is_good) dx.add(from, dy[to]);
                     });
  }
};

// The elements of a view of x, each moved along an axis by its index.
struct Picking {
  const char* op;
  Shape whole, shape;
  Layout layout;
  int axis;
  Tensor indices;
  Walk<3> walk;

  Picking(const char* name, const Tensor& x, int along, const Tensor& given, const View& view)
      : op(name),
        whole(x.shape()),
        shape(view.shape),
        layout(x.layout()),
        axis(along),
        indices(converted(given, x.options(DType::i64, layout))),
        walk(simplified(
            {{shape, strides_of(shape, layout)}, view, View::of(indices).broadcast_to(shape)})) {
    require_same_device(op, {x, given});
    require(!is_float(given.dtype()), op, "indices must be integers, got ", given.dtype());
  }

  Rows rows() const { return {shape.numel() == 0 ? 0 : walk.rows(), walk.width(), 4}; }
  Sources sources() const {
    return {walk,
            indices.data<int64_t>(layout),
            whole[axis],
            strides_of(whole, layout)[axis],
            {op, indices.device()}};
  }

  /// Adds each given element to where it would have been picked from.
  void add_back(const Tensor& sums, const Tensor& given) const {
    const Tensor y = converted(given, layout);
    const int64_t runs = std::gcd(rows().count, Along(y, axis).outer());
    const int64_t pieces = y.device().is_cuda() ? 1 + walk.width() / 256 : 1;
    const Rows cut{rows().count * pieces, ceil_div(walk.width(), pieces), 4};
    dispatch_float(op, y.dtype(), [&]<class T>() {
      scatter_add<Compute<T>>(y.device(), sums, {cut, runs, layout},
                              GatherBackward<T>{sources(), y.data<T>(layout), pieces});
    });
    sources().guard.check();
  }

  /// As a backward closure.
  void operator()(const Tensor& dy, Gradients& grads) const {
    const Tensor dx = zeros(whole, dy.options(compute_dtype(dy.dtype()), layout));
    add_back(dx, dy);
    grads.add(0, dx);
  }
};

Tensor along_axis(const char* op, const Tensor& indices, int axes_after) {
  require_rank(op, "indices", indices, 1, "one-dimensional");
  Shape shape = indices.shape();
  while (shape.rank() <= axes_after) shape.push_back(1);
  return alias(indices, shape);
}

}  // namespace

Tensor detail::picked(const char* op, const Tensor& x, int axis, const Tensor& indices,
                      const Shape& shape) {
  const Picking picking(op, x, axis, indices, {shape, x.strides().with(axis, 0)});
  const Tensor y = empty(shape, x.options(x.layout()));
  dispatch_any(x.dtype(), [&]<class T>() {
    launch_grid(x.device(), picking.rows(),
                Gather<T>{picking.sources(), x.data<T>(x.layout()), y.mutable_data<T>(x.layout())});
  });
  picking.sources().guard.check();
  return record(op, {x}, y, picking);
}

Tensor detail::strided(const char* op, const Tensor& x, const View& view) {
  return record(op, {x}, gathered(x, view, Layout::planar),
                Picking(op, x, 2, zeros({}, x.options(DType::i64)), view));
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
  const Tensor spread = along_axis("take", indices, x.rank() - 1 - axis);
  return picked("take", x, axis, spread, x.shape().with(axis, indices.numel()));
}

Tensor index_add(const Tensor& x, int axis, const Tensor& indices, const Tensor& source) {
  constexpr const char* kOp = "index_add";
  axis = x.shape().axis(kOp, axis);
  const Tensor spread = along_axis(kOp, indices, x.rank() - 1 - axis);
  require_shape(kOp, "the source", source, x.shape().with(axis, indices.numel()));
  const DType dtype = float_inputs(kOp, {x, source});
  const Tensor sums = copied(x, x.options(compute_dtype(dtype), x.layout()));
  Picking(kOp, x, axis, spread, {source.shape(), x.strides().with(axis, 0)})
      .add_back(sums, converted(source, dtype));
  return record(kOp, {x, source}, converted(sums, dtype), [=](const Tensor& dy, Gradients& grads) {
    grads.add(0, dy);
    if (grads.needed(1)) grads.add(1, take(dy, axis, indices));
  });
}

}  // namespace vt
