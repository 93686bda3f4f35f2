// resample2d. A block takes 8x8 output pixels, whose taps overlap in L1. One thread works out each
// axis of each pixel, into shared memory; teams of lanes then sweep the channels with little else
// to compute.
#include <vistape/ops/support/load_if.h>
#include <vistape/ops/support/packing.h>
#include <vistape/ops/support/tiles.h>
#include <vistape/ops/vision/sample/footprint.h>
#include <vistape/tensor/scatter.h>

namespace vt::detail {
namespace {

constexpr int kSide = 8, kPixels = kSide * kSide, kThreads = 2 * kPixels;

// Its index counts elements.
struct alignas(16) SharedTap : Tap<float> {};

template <class T>
struct Pointers {
  const T *x, *dy;
  const float* flow;
  const uint8_t* is_left;
  T* y;
  float *dx, *dflow;
};

template <class T, int V, class Filter>
struct PixelTaps {
  static constexpr int kUnroll = Filter::kKnownTaps > 0 ? Filter::kKnownTaps : 2;
  using Values = Pack<float, V>;
  const SharedTap* first;
  int count;

  __device__ SharedTap row(int i) const { return first[2 * i * kPixels]; }
  __device__ SharedTap column(int j) const { return first[(2 * j + 1) * kPixels]; }
  __device__ bool is_nan() const { return std::isnan(row(0).weight * column(0).weight); }
  __device__ Values read(const T* x, int i, int j) const {
    return load_if<V>(true, x, row(i).index + column(j).index);
  }

  __device__ Values sample(const T* x) const {
    Values total = {};
#pragma unroll kUnroll
    for (int i = 0; i < count; ++i) {
      Values line = {};
#pragma unroll kUnroll
      for (int j = 0; j < count; ++j) line += read(x, i, j) * column(j).weight;
      total += line * row(i).weight;
    }
    return total;
  }

  __device__ void add_slopes(const T* x, const Values& given, float (&slopes)[3]) const {
#pragma unroll kUnroll
    for (int i = 0; i < count; ++i) {
      float line = 0, by_position = 0, by_sigma = 0;
#pragma unroll kUnroll
      for (int j = 0; j < count; ++j) {
        const float match = given.dot(read(x, i, j));
        line += match * column(j).weight;
        by_position += match * column(j).by_position;
        by_sigma += match * column(j).by_sigma;
      }
      slopes[0] += by_position * row(i).weight;
      slopes[1] += line * row(i).by_position;
      slopes[2] += by_sigma * row(i).weight + line * row(i).by_sigma;
    }
  }

  __device__ void scatter(float* dx, const Values& given) const {
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      for (int j = 0; j < count; ++j) {
        Scatter<float>{dx}.add(row(i).index + column(j).index,
                               given * (row(i).weight * column(j).weight));
      }
    }
  }
};

template <class T, int V, class Filter, bool kBackward>
__global__ void __launch_bounds__(kThreads, Filter::kKnownTaps == 4 ? 6 : 8)
    sweep(WarpGeometry g, Filter filter, Pointers<T> p, int lane_bits) {
  auto* taps = dynamic_shared<SharedTap>();
  const int count = Filter::kKnownTaps > 0 ? Filter::kKnownTaps : filter.taps;
  const auto channels = static_cast<int>(g.channels);
  const auto height = static_cast<int>(g.out_height), width = static_cast<int>(g.out_width);
  int sample = block_index();
  const int left = take_coordinate(sample, (width + kSide - 1) / kSide) * kSide;
  const int top = take_coordinate(sample, (height + kSide - 1) / kSide) * kSide;
  const auto in_flow = [&](int i, int j, int channel) {
    return sample * height * width * g.flow_channels + (i * width + j) * g.flow_pixel_stride +
           channel * g.flow_channel_stride;
  };
  {
    const bool is_row = thread_index() < kPixels;
    const int i = smaller(top + thread_index() % kPixels / kSide, height - 1);
    const int j = smaller(left + thread_index() % kSide, width - 1);
    const typename Filter::template AxisTaps<float> axis(
        filter, {is_row ? i : j, p.flow[in_flow(i, j, is_row)]}, is_row ? g.height : g.width,
        g.flow_channels == 3 ? p.flow[in_flow(i, j, 2)] : static_cast<float>(g.fixed_sigma));
    for (int k = 0; k < count; ++k) {
      SharedTap tap{axis[k]};
      tap.index *= is_row ? static_cast<int>(g.width) * channels : channels;
      taps[k * kThreads + thread_index()] = tap;
    }
  }
  __syncthreads();

  const Lanes team{thread_index() & ((1 << lane_bits) - 1), 0, 1 << lane_bits};
  const auto image = static_cast<int>(sample * g.height * g.width * channels);
  // All that the block needs from memory is asked for at once: dy, and each pixel's middle tap.
  const int mine = thread_index() % kPixels, middle = count / 2;
  const PixelTaps<T, V, Filter> early{taps + mine, count};
  if (top + mine / kSide < height && left + mine % kSide < width) {
    const int pixel = (sample * height + top + mine / kSide) * width + left + mine % kSide;
    if (thread_index() >= kPixels) {
      if (p.dflow != nullptr) prefetch(p.dy + pixel * channels, channels);
    } else if (!kBackward || p.dflow != nullptr) {
      prefetch(p.x + image + early.row(middle).index + early.column(middle).index, channels);
    }
  }
  for (int place = thread_index() >> lane_bits; place < kPixels; place += kThreads >> lane_bits) {
    const int i = top + place / kSide, j = left + place % kSide;
    if (i >= height || j >= width) continue;
    const int pixel = (sample * height + i) * width + j;
    const PixelTaps<T, V, Filter> own{taps + place, count};
    const bool scatters = p.dx != nullptr && (p.is_left == nullptr || p.is_left[pixel] != 0);
    if (kBackward && !scatters && p.dflow == nullptr) continue;
    float slopes[3] = {};
#pragma unroll 1
    for (auto channel = static_cast<int>(team.first) * V; channel < channels;
         channel += team.count * V) {
      const T* x = p.x + image + channel;
      if constexpr (!kBackward) {
        store(p.y + pixel * channels + channel, own.sample(x));
      } else if (!own.is_nan()) {
        const auto given = load<V>(p.dy + pixel * channels + channel);
        if (p.dflow != nullptr) own.add_slopes(x, given, slopes);
        if (scatters) own.scatter(p.dx + image + channel, given);
      }
    }
    if (p.dflow == nullptr) continue;
    VT_UNROLL
    for (int k = 0; k < 3; ++k) {
      const float slope = team.sum(slopes[k]);
      if (team.leads() && k < g.flow_channels) p.dflow[in_flow(i, j, k)] = slope;
    }
  }
}

}  // namespace

template <class Filter>
void sweep_cuda(const WarpGeometry& g, const Filter& filter, const WarpTensors& t) {
  const bool is_backward = t.dy.defined();
  const int64_t blocks = t.x.size(0) * ceil_div(g.out_height, kSide) * ceil_div(g.out_width, kSide);
  dispatch_tuned(t.x.dtype(), [&]<class T>() {
    constexpr int V = 16 / sizeof(T);
    const int64_t packs = g.channels / (is_backward ? kScatterWidth : V);
    launch_kernel(
        is_backward ? "sample.sweep.backward" : "sample.sweep", t.x.device(),
        is_backward ? sweep<T, kScatterWidth, Filter, true> : sweep<T, V, Filter, false>,
        {blocks, kThreads, filter.taps * kThreads * int64_t{sizeof(SharedTap)}}, g, filter,
        Pointers<T>{t.x.data<T>(kNhwc), data_or_null<T>(t.dy, kNhwc),
                    t.flow.data<float>(t.flow.layout()), data_or_null<uint8_t>(t.is_left),
                    mutable_data_or_null<T>(t.y, kNhwc), mutable_data_or_null<float>(t.dx, kNhwc),
                    mutable_data_or_null<float>(t.dflow, t.flow.layout())},
        packs < 16 && (packs - 1) % 8 < 4 ? 2 : 3);
  });
}

template void sweep_cuda(const WarpGeometry&, const Gaussian<4>&, const WarpTensors&);
template void sweep_cuda(const WarpGeometry&, const Gaussian<0>&, const WarpTensors&);

}  // namespace vt::detail
