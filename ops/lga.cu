#include <vistape/engine/graph.h>
#include <vistape/engine/profiler.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/columns.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/lga.h>
#include <vistape/ops/lga_volume.h>
#include <vistape/tensor/copy.h>

namespace vt {
namespace {

using detail::LgaVolume;

// A tap, or its mirror image, seen from one row of the volume.
struct Reach {
  int64_t in_plane, in_volume;
  int64_t first, last;  // The columns from which it lands inside.

  VT_HD Reach(const LgaVolume& v, int64_t tap, int64_t d, int64_t y, int sign) {
    const int k = static_cast<int>(tap);
    const int dd = sign * (k / (v.side() * v.side()) - 1);
    const int dy = sign * (k / v.side() % v.side() - v.radius);
    const int dx = sign * (k % v.side() - v.radius);
    in_plane = dy * v.width + dx;
    in_volume = dd * v.plane() + in_plane;
    const bool row_inside = d + dd >= 0 && d + dd < v.depth && y + dy >= 0 && y + dy < v.height;
    first = -dx;
    last = row_inside ? v.width - dx : first;
  }

  VT_HD bool inside(int64_t column) const { return column >= first && column < last; }
  template <class T>
  VT_HD Compute<T> read(const T* row, int64_t column) const {
    const Compute<T> centre = row[column];
    return inside(column) ? Compute<T>(row[column + in_volume]) : centre;
  }
};

// Rows count (sample, disparity, y). The transpose is the gradient of x: each pixel collects from
// the taps that read it, and keeps what its own stray taps read.
template <class T, bool kTransposed>
struct Filter {
  using A = Compute<T>;
  LgaVolume v;
  const T *x, *filters;
  A* out;

  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const int64_t y = row % v.height;
    const int64_t d = row / v.height % v.depth;
    const T* in = x + row * v.width;
    const T* weights = filters + row / v.height / v.depth * v.taps() * v.plane() + y * v.width;
    detail::sum_columns(lanes, 0, v.taps(), out + row * v.width, [&](int64_t tap, int64_t column) {
      const T* weight = weights + tap * v.plane() + column;
      const Reach reach(v, tap, d, y, 1);
      if (!kTransposed) return A(*weight) * reach.read(in, column);
      const Reach back(v, tap, d, y, -1);
      const A own = A(*weight) * in[column];
      const A collected =
          back.inside(column) ? A(weight[back.in_plane]) * in[column + back.in_volume] : 0;
      return collected + (reach.inside(column) ? 0 : own);
    });
  }
};

// Rows count (sample, tap, y).
template <class T>
struct FilterGradient {
  LgaVolume v;
  const T *x, *dy;
  Compute<T>* dfilters;

  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const int64_t y = row % v.height;
    const int64_t tap = row / v.height % v.taps();
    const int64_t start = row / v.height / v.taps() * v.depth * v.plane() + y * v.width;
    detail::sum_columns(lanes, 0, v.depth, dfilters + row * v.width,
                        [&](int64_t d, int64_t column) {
                          const int64_t at = start + d * v.plane();
                          return dy[at + column] * Reach(v, tap, d, y, 1).read(x + at, column);
                        });
  }
};

template <bool kTransposed>
Tensor filtered(const LgaVolume& v, const Tensor& x, const Tensor& filters) {
  if constexpr (detail::kWithCuda) {
    if (detail::lga_cuda_handles(v, x)) return detail::lga_filter_cuda(v, kTransposed, x, filters);
  }
  const Tensor y = empty(x.shape(), x.options(compute_dtype(x.dtype())));
  dispatch_float("lga", x.dtype(), [&]<class T>() {
    launch_grid(
        x.device(), {v.count * v.depth * v.height, v.width, v.taps()},
        Filter<T, kTransposed>{v, x.data<T>(), filters.data<T>(), y.mutable_data<Compute<T>>()});
  });
  return detail::converted(y, x.dtype());
}

Tensor filter_gradient(const LgaVolume& v, const Tensor& x, const Tensor& dy) {
  if constexpr (detail::kWithCuda) {
    if (detail::lga_cuda_handles(v, x)) return detail::lga_filter_gradient_cuda(v, x, dy);
  }
  Tensor dfilters = empty(x.shape().with(-3, v.taps()), x.options(compute_dtype(x.dtype())));
  dispatch_float("lga", x.dtype(), [&]<class T>() {
    launch_grid(
        x.device(), {v.count * v.taps() * v.height, v.width, v.depth},
        FilterGradient<T>{v, x.data<T>(), dy.data<T>(), dfilters.mutable_data<Compute<T>>()});
  });
  return dfilters;
}

}  // namespace

Tensor lga(const Tensor& input, const Tensor& filters, const LgaOptions& options) {
  constexpr std::string_view kOp = "lga";
  const ProfileRange range(kOp);
  detail::float_inputs(kOp, {input, filters});
  require(input.rank() == 4 || input.rank() == 5, kOp,
          "the volume must be [N, D, H, W] or [N, C, D, H, W], got ", input.shape());
  require(options.radius >= 0 && options.radius <= 1024, kOp, "radius must be from 0 to 1024, got ",
          options.radius);
  detail::require_option(kOp, "repeats", options.repeats, 1);
  const LgaVolume v{input.shape().sub(0, input.rank() - 3).numel(), input.size(-3), input.size(-2),
                    input.size(-1), static_cast<int>(options.radius)};
  require(filters.shape() == input.shape().with(-3, v.taps()), kOp, "radius ", v.radius,
          " needs filters of shape ", input.shape().with(-3, v.taps()), ", got ", filters.shape());

  const Tensor weights = to(filters, input.options());
  Tensor x = to(input, Layout::planar);
  for (int64_t pass = 0; pass < options.repeats; ++pass) {
    x = record(kOp, {x, weights}, filtered<false>(v, x, weights),
               [v, x, weights](const Tensor& gradient, Gradients& grads) {
                 const Tensor dy = to(gradient, Layout::planar);
                 if (grads.needed(0)) grads.add(0, filtered<true>(v, dy, weights));
                 if (grads.needed(1)) grads.add(1, filter_gradient(v, x, dy));
               });
  }
  return x;
}

}  // namespace vt
