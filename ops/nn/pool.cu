#include <vistape/ops/pool.h>
#include <vistape/ops/support/sliding.h>
#include <vistape/tensor/scatter.h>

namespace vt {
namespace {

using namespace detail;

// The part of one output pixel's window that is not in the padding.
struct Box {
  int64_t first, rows, columns;  // A pixel of the input, and the input's sides.
  int64_t sizes[3];

  VT_HD Box(const Sliding& window, int64_t pixel)
      : first(0), rows(window.axes[1].in), columns(window.axes[2].in), sizes{} {
    const Sliding::Origin origin = window.origin(pixel);
    first = origin.sample;
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t start = larger<int64_t>(origin.at[axis], 0), side = window.axes[axis].in;
      sizes[axis] = smaller(origin.at[axis] + window.axes[axis].kernel, side) - start;
      first = first * side + start;
    }
  }

  template <class Visit>
  VT_HD void for_each_pixel(const Visit& visit) const {
    for (int64_t z = 0; z < sizes[0]; ++z)
      for (int64_t y = 0; y < sizes[1]; ++y)
        for (int64_t x = 0; x < sizes[2]; ++x) visit(first + (z * rows + y) * columns + x);
  }
};

template <class T>
struct Pooling {
  using A = Compute<T>;
  Sliding window;
  int64_t channels;
  bool is_max, count_include_pad;
  const T* x;

  VT_HD A share(const Box& box) const {
    return 1 / A(count_include_pad ? window.taps() : box.sizes[0] * box.sizes[1] * box.sizes[2]);
  }

  VT_HD int64_t winner(const Box& box, int64_t channel) const {
    int64_t best = box.first * channels + channel;
    box.for_each_pixel([&](int64_t source) {
      const int64_t at = source * channels + channel;
      if (x[at] > x[best] || x[at] != x[at]) best = at;
    });
    return best;
  }
};

template <class T>
struct PoolForward {
  Pooling<T> pool;
  T* y;
  VT_HD void operator()(int64_t pixel, Lanes lanes) const {
    const Box box(pool.window, pixel);
    T* out = y + pixel * pool.channels;
    if (pool.is_max) {
      for (const int64_t c : lanes) out[c] = pool.x[pool.winner(box, c)];
      return;
    }
    for (const int64_t c : lanes) {
      Compute<T> total = 0;
      box.for_each_pixel([&](int64_t source) { total += pool.x[source * pool.channels + c]; });
      out[c] = T(total * pool.share(box));
    }
  }
};

template <class T>
struct PoolBackward {
  Pooling<T> pool;
  const T* dy;
  VT_HD void operator()(int64_t pixel, Lanes lanes, Scatter<Compute<T>> dx) const {
    const Box box(pool.window, pixel);
    const T* given = dy + pixel * pool.channels;
    if (pool.is_max) {
      for (const int64_t c : lanes) dx.add(pool.winner(box, c), given[c]);
      return;
    }
    const Compute<T> share = pool.share(box);
    box.for_each_pixel([&](int64_t source) {
      for (const int64_t c : lanes) dx.add(source * pool.channels + c, share * given[c]);
    });
  }
};

Tensor pool(std::string_view op, const Tensor& input, const Ints& kernel,
            const PoolingOptions& options, bool is_max) {
  const ProfileRange range(op);
  const Sliding window =
      Sliding::over(op, input.shape(), kernel, options.stride.rank() == 0 ? kernel : options.stride,
                    options.padding, 1);
  for (const Sliding::Axis& axis : window.axes) {
    require(2 * axis.padding <= axis.kernel && axis.in > 0, op,
            "each window must hold a pixel, so padding is at most half the kernel; got padding ",
            options.padding, " and kernel ", kernel, " for ", input.shape());
  }
  const Tensor x = channels_last(input);
  const int64_t channels = x.size(1);
  // Finding a window costs more than summing a few channels over it.
  const Rows rows{window.batch * window.out_pixels(), channels, 2 * window.taps(),
                  channels * window.taps() <= 16 ? 1 : 32};
  const bool count_pad = options.count_include_pad;
  const Tensor y = empty(window.shape(channels, &Sliding::Axis::out), x.options(kNhwc));
  dispatch_float(op, x.dtype(), [&]<class T>() {
    launch_rows(x.device(), rows,
                PoolForward<T>{{window, channels, is_max, count_pad, x.data<T>(kNhwc)},
                               y.mutable_data<T>(kNhwc)});
  });
  return record(op, {input}, y,
                [=, saved = is_max ? x : Tensor()](const Tensor& dy, Gradients& grads) {
                  const Tensor dx = zeros(window.shape(channels, &Sliding::Axis::in),
                                          dy.options(compute_dtype(dy.dtype()), kNhwc));
                  dispatch_float(op, dy.dtype(), [&]<class T>() {
                    const Pooling<T> pooling{window, channels, is_max, count_pad,
                                             is_max ? saved.data<T>(kNhwc) : nullptr};
                    scatter_add<Compute<T>>(dy.device(), dx, {rows, window.batch, kNhwc},
                                            PoolBackward<T>{pooling, dy.data<T>(kNhwc)});
                  });
                  grads.add(0, dx);
                });
}

}  // namespace

Tensor max_pool(const Tensor& x, const Ints& kernel_size, const PoolingOptions& options) {
  return pool("max_pool", x, kernel_size, options, true);
}

Tensor avg_pool(const Tensor& x, const Ints& kernel_size, const PoolingOptions& options) {
  return pool("avg_pool", x, kernel_size, options, false);
}

}  // namespace vt
