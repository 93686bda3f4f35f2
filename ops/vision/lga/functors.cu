// For any radius and either device: each tap is a sweep along a row, which the CPU vectorises.
#include <vistape/ops/vision/lga/problem.h>
#include <vistape/tensor/backend/totals.h>

namespace vt::detail {
namespace {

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
    sum_columns(lanes, 0, v.taps(), out + row * v.width, [&](int64_t tap, int64_t column) {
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
    sum_columns(lanes, 0, v.depth, dfilters + row * v.width, [&](int64_t d, int64_t column) {
      const int64_t at = start + d * v.plane();
      return dy[at + column] * Reach(v, tap, d, y, 1).read(x + at, column);
    });
  }
};

}  // namespace

Tensor lga_filter(const LgaVolume& v, bool transposed, const Tensor& x, const Tensor& filters) {
  const Tensor y = empty(x.shape(), x.options(compute_dtype(x.dtype())));
  dispatch_float("lga", x.dtype(), [&]<class T>() {
    const auto run = [&]<bool kTransposed>() {
      const Filter<T, kTransposed> filter{v, x.data<T>(), filters.data<T>(),
                                          y.mutable_data<Compute<T>>()};
      if (x.device().is_cuda())
        return launch_grid(x.device(), {v.count * v.depth * v.height, v.width, v.taps()}, filter);
      // All disparities of an image row go together, while its filters are in the cache.
      run_on_cpu(v.count * v.height, v.depth * v.width * v.taps(), [v, filter](int64_t line) {
        for (int64_t d = 0; d < v.depth; ++d)
          filter((line / v.height * v.depth + d) * v.height + line % v.height, {0, v.width, 1});
      });
    };
    transposed ? run.template operator()<true>() : run.template operator()<false>();
  });
  return converted(y, x.dtype());
}

Tensor lga_filter_gradient(const LgaVolume& v, const Tensor& x, const Tensor& dy) {
  Tensor dfilters = empty(x.shape().with(-3, v.taps()), x.options(compute_dtype(x.dtype())));
  dispatch_float("lga", x.dtype(), [&]<class T>() {
    launch_grid(
        x.device(), {v.count * v.taps() * v.height, v.width, v.depth},
        FilterGradient<T>{v, x.data<T>(), dy.data<T>(), dfilters.mutable_data<Compute<T>>()});
  });
  return dfilters;
}

}  // namespace vt::detail
