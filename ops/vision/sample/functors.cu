// warp and resample2d are one gather with different separable filters. A pixel's lanes work out its
// taps once, then sweep the channels in packs; the image's gradient is scattered pack by pack.
#include <vistape/ops/support/packing.h>
#include <vistape/ops/vision/sample/footprint.h>
#include <vistape/ops/vision/sample/kernels.h>
#include <vistape/tensor/scatter.h>

namespace vt {
namespace {

using namespace detail;

// Each lane repeats its pixel's set-up, so there are eight, or four if fewer then stand idle.
Rows pixel_rows(int64_t pixels, int64_t packs) {
  return {pixels, packs, 32, packs < 16 && (packs - 1) % 8 < 4 ? 4 : 8};
}

template <class T, int V, class Filter>
struct SampleForward {
  using A = Compute<T>;
  WarpGeometry g;
  Filter filter;
  const T* x;
  const A* flow;
  T* y;

  VT_HD void operator()(int64_t pixel, Lanes lanes) const {
    const auto footprint = Footprint<A, Filter>::of(g, filter, flow, pixel);
    for (const int64_t pack : lanes) {
      Pack<A, V> total = {};
      footprint.for_each_tap(g, [&](const Tap<A>& row, const Tap<A>& column, int64_t at) {
        total += load<V>(x + at + pack * V) * (row.weight * column.weight);
      });
      store(y + pixel * g.channels + pack * V, total * (footprint.is_nan() ? A(NAN) : 1));
    }
  }
};

template <class T, int V, class Filter>
struct SampleBackward {
  using A = Compute<T>;
  WarpGeometry g;
  Filter filter;
  const T *x, *dy;
  const A* flow;
  A* dflow;  // Null if not needed.

  VT_HD void operator()(int64_t pixel, Lanes lanes, Scatter<A> dx) const {
    const auto footprint = Footprint<A, Filter>::of(g, filter, flow, pixel);
    A slopes[3] = {};
    for (const int64_t pack : lanes) {
      if (footprint.is_nan()) break;
      const Pack<A, V> given = load<V>(dy + pixel * g.channels + pack * V);
      if (dflow != nullptr) {
        footprint.for_each_tap(g, [&](const Tap<A>& row, const Tap<A>& column, int64_t at) {
          const A match = given.dot(load<V>(x + at + pack * V));
          slopes[0] += match * row.weight * column.by_position;
          slopes[1] += match * row.by_position * column.weight;
          slopes[2] += match * (row.by_sigma * column.weight + row.weight * column.by_sigma);
        });
      }
      if (!dx.wanted()) continue;
      footprint.for_each_tap(g, [&](const Tap<A>& row, const Tap<A>& column, int64_t at) {
        dx.add(at + pack * V, given * (row.weight * column.weight));
      });
    }
    for (int i = 0; i < 3; ++i) {
      if (dflow == nullptr || i == g.flow_channels) break;
      const A slope = lanes.sum(slopes[i]);
      if (lanes.leads()) dflow[footprint.flow_at + i * g.flow_channel_stride] = slope;
    }
  }
};

template <class Filter>
void backward_cuda(const WarpGeometry& g, const Filter& filter, WarpTensors t, Gradients& grads) {
  const bool gathers = grads.needed(0) && gather_pays(t.dy, filter.dilation);
  // A gather needs no zeros to start from, but bf16 is rounded only after the tape's last sum.
  const bool is_fresh = gathers && t.x.dtype() == DType::f32;
  if (grads.needed(0))
    t.dx = is_fresh ? empty(t.x.shape(), t.x.options(kNhwc)) : grads.buffer(0, kNhwc, true);
  if (gathers) t.is_left = gather_gradient_cuda(g, filter, t.flow, t.dy, t.dx, !is_fresh);
  sweep_cuda(g, filter, t);
  if (is_fresh) grads.add(0, t.dx);
  grads.add(1, t.dflow);
}

template <class Filter>
Tensor sample(std::string_view op, const Tensor& image, const Tensor& field, double fixed_sigma,
              const Filter& filter) {
  const int64_t flow_channels = field.size(1);
  const Tensor x = channels_last(image);
  const Tensor flow = converted(field, compute_dtype(x.dtype()));
  const WarpGeometry g{x.size(2),         x.size(3),         x.size(1),
                       flow.size(2),      flow.size(3),      flow_channels,
                       flow.strides()[1], flow.strides()[3], fixed_sigma};
  const int64_t pixels = flow.numel() / flow_channels;
  const Tensor y = empty(flow.shape().with(1, g.channels), x.options(kNhwc));
  // With the four taps of a warp, memory is the limit and the functors are as fast.
  constexpr bool kMaySweep = kWithCuda && !std::is_same_v<Filter, Bilinear>;
  bool sweeps = false;
  if constexpr (kMaySweep) {
    sweeps = may_tune(x.device(), x.dtype()) && g.channels >= 16 && pixels >= 1 << 14 &&
             g.channels * size_of(x.dtype()) % 16 == 0 && filter.taps <= 16 &&
             std::max(x.numel(), y.numel()) <= INT32_MAX;
    if (sweeps) sweep_cuda(g, filter, {x, flow, y});
  }
  if (!sweeps) {
    dispatch_packed(op, x.dtype(), g.channels, [&]<class T, int V>() {
      if (V == 1 && may_tune(x.device(), x.dtype())) note_kernel("untuned");
      launch_rows(x.device(), pixel_rows(pixels, g.channels / V),
                  SampleForward<T, V, Filter>{g, filter, x.data<T>(kNhwc),
                                              flow.data<Compute<T>>(flow.layout()),
                                              y.mutable_data<T>(kNhwc)});
    });
  }

  return record(op, {image, field}, y, [=](const Tensor& dy, Gradients& grads) {
    const Tensor dflow =
        grads.needed(1) ? empty(flow.shape(), flow.options(flow.layout())) : Tensor();
    if constexpr (kMaySweep) {
      if (sweeps && !mode().deterministic)
        return backward_cuda(g, filter, {x, flow, {}, dy, {}, dflow}, grads);
    }
    const Tensor dx = grads.needed(0) ? grads.buffer(0, kNhwc, true) : Tensor();
    dispatch_packed(
        std::string(op) + ".backward", x.dtype(), g.channels, [&]<class T, int kWidth>() {
          using A = Compute<T>;
          constexpr int V = std::min(kWidth, kScatterWidth);
          scatter_add<A>(
              x.device(), dx, {pixel_rows(pixels, g.channels / V), x.size(0), kNhwc},
              SampleBackward<T, V, Filter>{g, filter, dflow.defined() ? x.data<T>(kNhwc) : nullptr,
                                           dy.data<T>(kNhwc), flow.data<A>(flow.layout()),
                                           mutable_data_or_null<A>(dflow, flow.layout())});
        });
    grads.add(1, dflow);
  });
}

}  // namespace

Tensor detail::warp_by_functors(const Tensor& x, const Tensor& flow, const WarpOptions& options) {
  return sample("warp", x, flow, 0, Bilinear{options.padding == WarpPadding::zeros});
}

Tensor detail::resample2d_by_functors(const Tensor& x, const Tensor& flow,
                                      const Resample2dOptions& options) {
  const auto run = [&](const auto& filter) {
    // The copies pay for themselves with many taps and channels.
    const int64_t packed = packed_size(x.device(), x.dtype(), x.size(1));
    const Tensor padded = packed < 2 * x.size(1) ? fitted(x, 1, packed) : x;
    return fitted(sample("resample2d", padded, flow, options.sigma.value_or(0), filter), 1,
                  x.size(1));
  };
  const auto taps = static_cast<int>(options.kernel_size);
  return taps == 4 ? run(Gaussian<4>{taps, options.dilation})
                   : run(Gaussian<0>{taps, options.dilation});
}

}  // namespace vt
