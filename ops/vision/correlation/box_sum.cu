// A kernel, a stride and padding only say which pixels' costs to add up. For both devices.
#include <vistape/ops/vision/correlation/problem.h>

namespace vt::detail {
namespace {

// The transpose is the gradient: each pixel collects from the boxes that cover it.
template <class T>
struct BoxSum {
  static constexpr int kAtOnce = 4;  // Channels that share the work of finding a tap.
  Sliding::Axis down, across;
  bool transposed;
  int64_t channels;
  const T* from;
  T* to;

  VT_HD int64_t read_size(const Sliding::Axis& axis) const {
    return transposed ? axis.out : axis.in;
  }
  VT_HD int64_t written_size(const Sliding::Axis& axis) const {
    return transposed ? axis.in : axis.out;
  }

  // Where a tap reads, or a negative number.
  VT_HD int64_t source(const Sliding::Axis& axis, int64_t at, int64_t tap) const {
    const int64_t offset = tap * axis.dilation - axis.padding;
    int64_t index = transposed ? at - offset : at * axis.stride + offset;
    if (transposed && axis.stride > 1 && index > 0)
      index = index % axis.stride == 0 ? index / axis.stride : -1;
    return index < read_size(axis) ? index : -1;
  }

  VT_HD void operator()(int64_t pixel, Lanes lanes) const {
    const int64_t line = pixel / written_size(across), x = pixel % written_size(across);
    const int64_t n = line / written_size(down), y = line % written_size(down);
    for (int64_t first = lanes.first; first < channels; first += kAtOnce * lanes.count) {
      const auto wanted = [&](int i) { return first + i * lanes.count < channels; };
      Compute<T> totals[kAtOnce] = {};
      for (int64_t ky = 0; ky < down.kernel; ++ky) {
        const int64_t row = source(down, y, ky);
        for (int64_t kx = 0; row >= 0 && kx < across.kernel; ++kx) {
          const int64_t column = source(across, x, kx);
          if (column < 0) continue;
          const T* costs =
              from + ((n * read_size(down) + row) * read_size(across) + column) * channels + first;
          for (int i = 0; i < kAtOnce; ++i) totals[i] += wanted(i) ? costs[i * lanes.count] : T{};
        }
      }
      for (int i = 0; i < kAtOnce; ++i)
        if (wanted(i)) to[pixel * channels + first + i * lanes.count] = T(totals[i]);
    }
  }
};

Tensor summed(const Sliding& window, bool transposed, const Tensor& x) {
  const int64_t channels = x.size(1);
  Tensor y = empty(window.shape(channels, transposed ? &Sliding::Axis::in : &Sliding::Axis::out),
                   x.options(kNhwc));
  dispatch_float("correlation", x.dtype(), [&]<class T>() {
    launch_rows(x.device(), {y.numel() / channels, channels, window.taps(), 8},
                BoxSum<T>{window.axes[1], window.axes[2], transposed, channels, x.data<T>(kNhwc),
                          y.mutable_data<T>(kNhwc)});
  });
  return y;
}

}  // namespace

Tensor box_sums(std::string_view op, const Sliding& window, const Tensor& costs) {
  return record(op, {costs}, summed(window, false, costs),
                [window](const Tensor& gradient, Gradients& grads) {
                  grads.add(0, summed(window, true, channels_last(gradient)));
                });
}

}  // namespace vt::detail
