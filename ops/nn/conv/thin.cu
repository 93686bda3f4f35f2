// Two linear maps, each the other's gradient. Spreading lays a window's taps side by side as the
// channels of one pixel; collecting adds them back into the pixels that they came from.
#include <vistape/ops/arithmetic.h>
#include <vistape/ops/nn/conv/problem.h>

namespace vt::detail {
namespace {

constexpr int kWidest = 48;

// A Sliding window in 32 bits, with each tap's place worked out. `in` is thin and `out` wide.
struct Taps {
  int count, thin, wide;
  int in[3], out[3], stride[3];
  int offsets[kWidest][3];

  Taps(const Sliding& window, int64_t thin_channels)
      : count(static_cast<int>(window.taps())),
        thin(static_cast<int>(thin_channels)),
        wide((count * thin + 7) / 8 * 8),
        offsets{} {
    int64_t inner = 1;
    for (int axis = 2; axis >= 0; inner *= window.axes[axis--].kernel) {
      const Sliding::Axis& a = window.axes[axis];
      in[axis] = static_cast<int>(a.in);
      out[axis] = static_cast<int>(a.out);
      stride[axis] = static_cast<int>(a.stride);
      for (int tap = 0; tap < count; ++tap)
        offsets[tap][axis] = static_cast<int>(tap / inner % a.kernel * a.dilation - a.padding);
    }
  }

  // Splits a pixel's number into its coordinates, and returns its sample.
  VT_HD static int locate(int pixel, const int (&sizes)[3], int (&at)[3]) {
    for (int axis = 2; axis >= 0; pixel /= sizes[axis--]) at[axis] = pixel % sizes[axis];
    return pixel;
  }
};

template <class T, int V>
struct Spread {
  Taps taps;
  const T* thin;
  T* wide;
  VT_HD void operator()(int64_t index) const {
    const int first = static_cast<int>(index) * V;
    int at[3];
    const int sample = Taps::locate(first / taps.wide, taps.out, at);
    int tap = first % taps.wide / taps.thin;
    int channel = first % taps.wide % taps.thin;
    Pack<T, V> values;
    VT_UNROLL
    for (int i = 0; i < V; ++i) {
      int pixel = tap < taps.count ? sample : -1;
      for (int axis = 0; axis < 3; ++axis) {
        const int place = at[axis] * taps.stride[axis] + taps.offsets[tap][axis];
        pixel =
            pixel < 0 || place < 0 || place >= taps.in[axis] ? -1 : pixel * taps.in[axis] + place;
      }
      values[i] = pixel < 0 ? T(0) : thin[pixel * taps.thin + channel];
      if (++channel == taps.thin) channel = 0, ++tap;
    }
    *reinterpret_cast<Pack<T, V>*>(wide + first) = values;
  }
};

template <class T>
struct Collect {
  Taps taps;
  const T* wide;
  T* thin;
  VT_HD void operator()(int64_t index) const {
    int at[3];
    const int sample = Taps::locate(static_cast<int>(index) / taps.thin, taps.in, at);
    const int channel = static_cast<int>(index) % taps.thin;
    Compute<T> total = 0;
    for (int tap = 0; tap < taps.count; ++tap) {
      int pixel = sample;
      for (int axis = 0; axis < 3; ++axis) {
        const int scaled = at[axis] - taps.offsets[tap][axis];
        const int place = taps.stride[axis] == 1 ? scaled : scaled / taps.stride[axis];
        const bool exists = pixel >= 0 && scaled >= 0 && place < taps.out[axis] &&
                            place * taps.stride[axis] == scaled;
        pixel = exists ? pixel * taps.out[axis] + place : -1;
      }
      if (pixel >= 0) total += wide[pixel * taps.wide + tap * taps.thin + channel];
    }
    thin[index] = T(total);
  }
};

Tensor moved(const Sliding& window, const Taps& taps, bool spreads, const Tensor& input) {
  const Tensor x = channels_last(input);
  const Tensor y = empty(spreads ? window.shape(taps.wide, &Sliding::Axis::out)
                                 : window.shape(taps.thin, &Sliding::Axis::in),
                         x.options(kNhwc));
  dispatch_float("conv", x.dtype(), [&]<class T>() {
    constexpr int kWidth = 16 / sizeof(T);
    if (!spreads)
      return launch(x.device(), y.numel(),
                    Collect<T>{taps, x.data<T>(kNhwc), y.mutable_data<T>(kNhwc)});
    launch(x.device(), y.numel() / kWidth,
           Spread<T, kWidth>{taps, x.data<T>(kNhwc), y.mutable_data<T>(kNhwc)});
  });
  note_kernel("conv.thin");
  return record("conv", {input}, y, [=](const Tensor& dy, Gradients& grads) {
    grads.add(0, moved(window, taps, !spreads, dy));
  });
}

bool fits_workspace(const Sliding& window, int64_t thin_channels, DType dtype) {
  return window.batch * window.out_pixels() * Taps(window, thin_channels).wide * size_of(dtype) <=
         mode().workspace_bytes;
}

Tensor spread(const Sliding& window, const Tensor& x) {
  return moved(window, Taps(window, x.size(1)), true, x);
}

Tensor unpadded_conv(const ConvInputs& in, Activation activation = {}) {
  return wide_conv(ConvProblem::of("conv", in.x.shape(), in.weight.shape(), {}), false, in,
                   activation);
}

// Blocks of the input become pixels: those of the stride or, at stride 1, of the whole kernel.
Tensor with_thin_input(const ConvProblem& problem, const Tensor& x, const Tensor& weight,
                       const Tensor& bias, Activation activation) {
  Sliding blocks = problem.window;
  Sliding weight_blocks = {problem.out_channels, blocks.rank, {}};
  for (int axis = 0; axis < 3; ++axis) {
    Sliding::Axis& a = blocks.axes[axis];
    if (a.dilation != 1) return {};
    const int64_t side = a.stride > 1 ? a.stride : a.kernel;
    weight_blocks.axes[axis] = {a.kernel, ceil_div(a.kernel, side), side, side};
    a.out += weight_blocks.axes[axis].out - 1;
    a.kernel = side;
  }
  if (blocks.taps() == 1 || blocks.taps() * problem.in_channels > kWidest ||
      !fits_workspace(blocks, problem.in_channels, x.dtype()))
    return {};
  const Tensor wide =
      derived_once({weight}, text("spread ", blocks.shape(0, &Sliding::Axis::kernel).sub(2)),
                   [&] { return spread(weight_blocks, weight); });
  return unpadded_conv({spread(blocks, x), wide, bias}, activation);
}

// A pointwise convolution gives each tap's share of the result, and the shares are collected.
Tensor with_thin_output(const ConvProblem& problem, bool transposed, const Tensor& x,
                        const Tensor& weight, const Tensor& bias) {
  Sliding window = problem.window;
  for (Sliding::Axis& a : window.axes) {
    if (transposed) break;
    if (a.stride != 1) return {};
    a = {a.out, a.in, a.kernel, 1, -a.padding, -a.dilation};
  }
  const Taps taps(window, weight.size(transposed ? 1 : 0));
  if (!fits_workspace(window, taps.thin, x.dtype())) return {};
  const Shape ones = Shape{1, 1, 1}.sub(0, window.rank);
  const Tensor pointwise = derived_once({weight}, text("by tap ", transposed), [&] {
    const Tensor by_tap = permute(reshape(weight, {weight.size(0), weight.size(1), -1}),
                                  transposed ? Ints{2, 1, 0} : Ints{2, 0, 1});
    return fitted(reshape(by_tap, Shape{-1, x.size(1)}.followed_by(ones)), 0, taps.wide);
  });
  Tensor y =
      moved(window, taps, false, unpadded_conv({to(x, Layout::channels_last), pointwise, {}}));
  return bias.defined() ? y + to(reshape(bias, Shape(-1).followed_by(ones)), y.dtype()) : y;
}

}  // namespace

Tensor thin_conv(const ConvProblem& problem, bool transposed, const ConvInputs& in,
                 Activation activation) {
  const auto& [x, weight, bias] = in;
  const Sliding& window = problem.window;
  double pixels = static_cast<double>(window.batch);
  for (const Sliding::Axis& a : window.axes)
    pixels *= static_cast<double>(a.in + 2 * a.padding + a.stride - 1);
  const bool fits = larger(pixels, static_cast<double>(weight.numel())) * kWidest <= INT32_MAX;
  if (problem.groups > 1 || window.taps() == 1 || x.numel() == 0 || !fits) return {};
  const int64_t out = weight.size(transposed ? 1 : 0);
  if (out < 8 && out * window.taps() <= 32 && activation.is_none())
    return with_thin_output(problem, transposed, x, weight, bias);
  return x.size(1) < 8 && !transposed ? with_thin_input(problem, x, weight, bias, activation)
                                      : Tensor();
}

}  // namespace vt::detail
