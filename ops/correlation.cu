#include <cmath>

#include <vistape/engine/graph.h>
#include <vistape/engine/profiler.h>
#include <vistape/ops/correlation.h>
#include <vistape/ops/correlation_problem.h>
#include <vistape/ops/layout.h>
#include <vistape/tensor/copy.h>
#include <vistape/tensor/launch.h>

namespace vt {
namespace {

using detail::CorrelationProblem;
using detail::kLast;
using detail::Sliding;

// A pixel's channels, or null outside the map.
template <class T>
VT_HD const T* pixel_at(const CorrelationProblem& p, const T* map, int64_t n, int64_t y,
                        int64_t x) {
  const int64_t height = p.window.axes[1].in;
  const int64_t width = p.window.axes[2].in;
  return y < 0 || y >= height || x < 0 || x >= width
             ? nullptr
             : map + ((n * height + y) * width + x) * p.channels;
}

template <class T>
struct Correlate {
  using A = Compute<T>;
  CorrelationProblem p;
  const T *a, *b;
  T* out;

  VT_HD A compare(const T* here, const T* there, Lanes lanes) const {
    A total = 0;
    if (!p.multiply) {
      for (const int64_t c : lanes)
        total += std::abs((here ? A(here[c]) : 0) - (there ? A(there[c]) : 0));
    } else if (here && there) {
      for (const int64_t c : lanes) total += here[c] * there[c];
    }
    return total;
  }

  VT_HD void operator()(int64_t pixel, Lanes lanes) const {
    const Sliding::Origin origin = p.window.origin(pixel);
    const Sliding::Axis& down = p.window.axes[1];
    const Sliding::Axis& across = p.window.axes[2];
    T* costs = out + pixel * p.displacements();
    for (int64_t i = 0; i < p.rows.count; ++i) {
      for (int64_t j = 0; j < p.columns.count; ++j) {
        A total = 0;
        for (int64_t ky = 0, y = origin.at[1]; ky < down.kernel; ++ky, y += down.dilation) {
          for (int64_t kx = 0, x = origin.at[2]; kx < across.kernel; ++kx, x += across.dilation) {
            total += compare(
                pixel_at(p, a, origin.sample, y, x),
                pixel_at(p, b, origin.sample, y + p.rows.shift(i), x + p.columns.shift(j)), lanes);
          }
        }
        total = lanes.sum(total);
        if (lanes.leads()) costs[i * p.columns.count + j] = T(total * A(p.scale));
      }
    }
  }
};

// Gathers the gradient of one map's pixel from every pair that the pixel is in.
template <class T>
struct CorrelateBackward {
  using A = Compute<T>;
  CorrelationProblem p;
  bool of_b;
  const T *mine, *other, *dy;
  A* gradient;

  // The output index whose tap reads position `at`, or -1.
  VT_HD static int64_t reader(const Sliding::Axis& axis, int64_t at, int64_t tap) {
    const int64_t reach = at + axis.padding - tap * axis.dilation;
    const int64_t index = axis.stride == 1 ? reach : reach / axis.stride;
    return reach >= 0 && index * axis.stride == reach && index < axis.out ? index : -1;
  }

  // The sum of dy over the outputs whose kernel covers (y, x) of map a.
  VT_HD A weight(int64_t n, int64_t y, int64_t x, int64_t displacement) const {
    const Sliding::Axis& down = p.window.axes[1];
    const Sliding::Axis& across = p.window.axes[2];
    A total = 0;
    for (int64_t ky = 0; ky < down.kernel; ++ky) {
      const int64_t row = reader(down, y, ky);
      for (int64_t kx = 0; row >= 0 && kx < across.kernel; ++kx) {
        const int64_t column = reader(across, x, kx);
        if (column >= 0)
          total +=
              dy[((n * down.out + row) * across.out + column) * p.displacements() + displacement];
      }
    }
    return total * A(p.scale);
  }

  VT_HD void operator()(int64_t pixel, Lanes lanes) const {
    const int64_t x = pixel % p.window.axes[2].in;
    const int64_t y = pixel / p.window.axes[2].in % p.window.axes[1].in;
    const int64_t n = pixel / p.window.in_pixels();
    const T* here = mine + pixel * p.channels;
    A* sums = gradient + pixel * p.channels;
    for (const int64_t c : lanes) sums[c] = 0;
    for (int64_t i = 0; i < p.rows.count; ++i) {
      for (int64_t j = 0; j < p.columns.count; ++j) {
        const int64_t other_y = of_b ? y - p.rows.shift(i) : y + p.rows.shift(i);
        const int64_t other_x = of_b ? x - p.columns.shift(j) : x + p.columns.shift(j);
        const T* there = pixel_at(p, other, n, other_y, other_x);
        if (p.multiply && !there) continue;
        const A w = weight(n, of_b ? other_y : y, of_b ? other_x : x, i * p.columns.count + j);
        if (p.multiply) {
          for (const int64_t c : lanes) sums[c] += w * there[c];
          continue;
        }
        for (const int64_t c : lanes) {
          const A difference = here[c] - (there ? A(there[c]) : 0);
          sums[c] += w * (A(difference > 0) - A(difference < 0));
        }
      }
    }
  }
};

Tensor costs_of(const CorrelationProblem& p, const Tensor& a, const Tensor& b) {
  if constexpr (detail::kWithCuda) {
    if (detail::correlation_cuda_handles(p, a)) return detail::correlation_cuda(p, a, b);
  }
  Tensor costs = empty(p.output_shape(), a.options(kLast));
  dispatch_float("correlation", a.dtype(), [&]<class T>() {
    launch_rows(a.device(), {p.window.batch * p.window.out_pixels(), p.channels, p.displacements()},
                Correlate<T>{p, a.data<T>(kLast), b.data<T>(kLast), costs.mutable_data<T>(kLast)});
  });
  return costs;
}

Tensor gradient_of(const CorrelationProblem& p, bool of_b, const Tensor& mine, const Tensor& other,
                   const Tensor& dy) {
  if constexpr (detail::kWithCuda) {
    if (detail::correlation_cuda_handles(p, mine))
      return detail::correlation_gradient_cuda(p, of_b, other, dy);
  }
  Tensor gradient = empty(mine.shape(), mine.options(compute_dtype(mine.dtype()), kLast));
  dispatch_float("correlation", mine.dtype(), [&]<class T>() {
    launch_rows(mine.device(),
                {p.window.batch * p.window.in_pixels(), p.channels, p.displacements()},
                CorrelateBackward<T>{p, of_b, mine.data<T>(kLast), other.data<T>(kLast),
                                     dy.data<T>(kLast), gradient.mutable_data<Compute<T>>(kLast)});
  });
  return gradient;
}

Tensor correlate(std::string_view op, const CorrelationProblem& p, const Tensor& first,
                 const Tensor& second) {
  const ProfileRange range(op);
  const TensorOptions options = first.options(detail::factor_dtype(op, first, second), kLast);
  const Tensor a = to(first, options);
  const Tensor b = to(second, options);
  return record(op, {a, b}, costs_of(p, a, b), [p, a, b](const Tensor& gradient, Gradients& grads) {
    const Tensor dy = detail::channels_last(gradient);
    if (grads.needed(0)) grads.add(0, gradient_of(p, false, a, b, dy));
    if (grads.needed(1)) grads.add(1, gradient_of(p, true, b, a, dy));
  });
}

void require_pair(std::string_view op, const Tensor& a, const Tensor& b) {
  detail::require_rank(op, "each input", a, 4, "[N, C, H, W]");
  require(a.shape() == b.shape(), op, "the inputs must have one shape, got ", a.shape(), " and ",
          b.shape());
  require(a.size(1) > 0, op, "needs at least one channel, got ", a.shape());
}

}  // namespace

Tensor correlation(const Tensor& a, const Tensor& b, const CorrelationOptions& options) {
  constexpr std::string_view kOp = "correlation";
  require_pair(kOp, a, b);
  const int64_t kernel = options.kernel_size;
  detail::require_option(kOp, "pad_size", options.pad_size, 0);
  detail::require_option(kOp, "kernel_size", kernel, 1);
  detail::require_option(kOp, "max_displacement", options.max_displacement, 0);
  detail::require_option(kOp, "stride1", options.stride1, 1);
  detail::require_option(kOp, "stride2", options.stride2, 1);
  require(kernel % 2 == 1, kOp, "kernel_size must be odd, got ", kernel);

  const int64_t padding = options.pad_size - options.max_displacement;
  Sliding window{a.size(0), 2, {}};
  for (int axis = 1; axis < 3; ++axis) {
    const int64_t room = a.size(1 + axis) + 2 * padding - kernel;
    require(room >= 0, kOp,
            "no output is left: each side + 2 * pad_size must be at least 2 * max_displacement + "
            "kernel_size, got ",
            a.shape(), " with pad_size ", options.pad_size, ", max_displacement ",
            options.max_displacement, " and kernel_size ", kernel);
    window.axes[axis] = {
        a.size(1 + axis), room / options.stride1 + 1, kernel, options.stride1, padding, 1};
  }
  const CorrelationProblem::Search search{2 * (options.max_displacement / options.stride2) + 1,
                                          options.stride2};
  const double scale = 1 / static_cast<double>(kernel * kernel * a.size(1));
  return correlate(kOp, {window, search, search, a.size(1), scale, options.corr_multiply}, a, b);
}

Tensor spatial_correlation(const Tensor& a, const Tensor& b,
                           const SpatialCorrelationOptions& options) {
  constexpr std::string_view kOp = "spatial_correlation";
  require_pair(kOp, a, b);
  const Sliding window = Sliding::over(kOp, a.shape(), options.kernel_size, options.stride,
                                       options.padding, options.dilation);
  const Ints patch = detail::per_axis(kOp, "patch_size", options.patch_size, 2, 1);
  const Ints step = detail::per_axis(kOp, "dilation_patch", options.dilation_patch, 2, 1);
  const Tensor costs =
      correlate(kOp, {window, {patch[0], step[0]}, {patch[1], step[1]}, a.size(1), 1, true}, a, b);
  return reshape(costs, {a.size(0), patch[0], patch[1], costs.size(2), costs.size(3)});
}

}  // namespace vt
