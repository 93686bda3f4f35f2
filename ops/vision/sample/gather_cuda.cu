// resample2d's image gradient, without an atomic for each tap and channel. Each output pixel joins
// the lists of the 4x4 tiles of the image that it reads. A tile's gradient is then a matrix product
// for one warp: the weights [16, readers] times dy [readers, channels]. A pixel that finds a list
// full is left to be scattered.
#include <vistape/ops/support/load_if.h>
#include <vistape/ops/support/warp_tile.h>
#include <vistape/ops/vision/sample/footprint.h>
#include <vistape/tensor/scatter.h>

namespace vt::detail {
namespace {

constexpr int kGatherThreads = 128;
constexpr int kTileSide = 4;
constexpr int kBand = 64;  // The channels of one warp.

struct Lists {
  int down, across, tiles, capacity;
  int *counts, *pixels;
  uint8_t* is_left;
};

// Calls visit(tile) once for each tile along an axis that the taps read. They are in order.
template <class Taps, class Visit>
__device__ void for_each_tile(const Taps& taps, const Visit& visit) {
  int last = -1;
  VT_UNROLL
  for (int k = 0; k < taps.count(); ++k) {
    const int index = taps[k].index;
    if (index / kTileSide != last) visit(last = index / kTileSide);
  }
}

template <class Filter>
__global__ void list_readers(WarpGeometry g, Filter filter, const float* flow, int pixels,
                             Lists lists) {
  const int pixel = block_index() * kGatherThreads + thread_index();
  if (pixel >= pixels) return;
  const auto footprint = Footprint<float, Filter>::of(g, filter, flow, pixel);
  const int sample = pixel / static_cast<int>(g.out_height * g.out_width);
  bool is_left = false;
  for_each_tile(footprint.rows, [&](int y) {
    for_each_tile(footprint.columns, [&](int x) {
      if (footprint.is_nan()) return;
      const int tile = (sample * lists.down + y) * lists.across + x;
      // Neighbours mostly join the same list, and one atomic serves them all.
      const unsigned peers = __match_any_sync(__activemask(), tile);
      const int rank = __popc(peers & ((1U << thread_index() % 32) - 1));
      const int first = rank == 0 ? atomicAdd(lists.counts + tile, __popc(peers)) : 0;
      const int place = __shfl_sync(peers, first, __ffs(static_cast<int>(peers)) - 1) + rank;
      if (place < lists.capacity) lists.pixels[tile * lists.capacity + place] = pixel;
      is_left = is_left || place >= lists.capacity;
    });
  });
  lists.is_left[pixel] = is_left;
}

using Weights = Pack<float, kTileSide>;

// The taps' weights by their place in a tile; minus zero where there is none.
template <class Taps>
__device__ Weights weights_in_tile(const Taps& taps, int start) {
  Weights weights = {-0.0F, -0.0F, -0.0F, -0.0F};
  VT_UNROLL
  for (int k = 0; k < taps.count(); ++k) {
    const Tap<float> tap = taps[k];
    for (int i = 0; i < kTileSide; ++i)
      if (tap.index == start + i) weights[i] += tap.weight;
  }
  return weights;
}

// Up to 32 pixels of a list.
struct Readers {
  Weights by_row[32], by_column[32];
  int sources[32];  // Where each starts in dy, or -1.
};

// A lane's share of a tile's gradient, as mma holds it. Each product takes one channel from each of
// eight packs, so that lanes load and store whole packs.
struct TileSums {
  static constexpr int kParts = kBand / 32, kAtOnce = 16;
  int first_channel, channels;
  int g = thread_index() % 32 / 4, t = thread_index() % 4;
  Sums<32> sums[kParts] = {};

  /// Calls visit(row, column, first channel, part, place in the product) for the lane's packs.
  template <class Visit>
  __device__ void for_each_pack(const Visit& visit) const {
    VT_UNROLL
    for (int i = 0; i < 4 * kParts; ++i) {
      const int channel = first_channel + i / 4 * 32 + i % 2 * 16 + 4 * t;
      if (channel < channels) visit(g / 4 + (i & 2), g % 4, channel, i / 4, i % 4);
    }
  }

  template <class T>
  __device__ void add(const Readers& readers, int first, const T* dy) {
    Pack<float, 4> given[kAtOnce / 4][kParts];
    float total = 0;
    VT_UNROLL
    for (int k = 0; k < kAtOnce / 4; ++k) {
      const int source = readers.sources[first + 4 * k + t];
      for (int part = 0; part < kParts; ++part) {
        const int channel = first_channel + 32 * part + g % 2 * 16 + g / 2 * 4;
        given[k][part] = load_if<4>(source >= 0 && channel < channels, dy, source + channel);
        total += given[k][part].sum();
      }
    }
    if (__any_sync(kWholeWarp, !std::isfinite(total))) return add_tap_by_tap(readers, first, dy);
    VT_UNROLL
    for (int k = 0; k < kAtOnce / 4; k += 2) {
      Left<float> weights;
      for (int i = 0; i < 4; ++i) {
        const int reader = first + 4 * (k + i / 2) + t;
        weights[i] = __float_as_uint(readers.by_row[reader][g / 4 + i % 2 * 2] *
                                     readers.by_column[reader][g % 4]);
      }
      VT_UNROLL
      for (int part = 0; part < kParts; ++part) {
        if (first_channel + 32 * part >= channels) break;
        Right<float, 32> right;
        for (int i = 0; i < 8; ++i)
          right.words[i / 2][i % 2] = __float_as_uint(given[k + i % 2][part][i / 2]);
        sums[part].add_product<Tf32::exact>(weights, right);
      }
    }
  }

  // Infinity and NaN must not meet the zero weights of the pixels that have no tap.
  template <class T>
  __device__ void add_tap_by_tap(const Readers& readers, int first, const T* dy) {
#pragma unroll 1
    for (int k = first; k < first + kAtOnce; ++k) {
      for_each_pack([&](int row, int column, int channel, int part, int place) {
        const float down = readers.by_row[k][row], across = readers.by_column[k][column];
        if (std::signbit(down) || std::signbit(across)) return;
        const auto given = load<4>(dy + readers.sources[k] + channel);
        for (int c = 0; c < 4; ++c) sums[part].values[4 * c + place] += given[c] * (down * across);
      });
    }
  }
};

template <class T, class Filter>
__global__ void __launch_bounds__(kGatherThreads, 5)
    gather_tiles(WarpGeometry g, Filter filter, const float* flow, Lists lists, const T* dy,
                 float* dx, bool adds) {
  __shared__ Readers each_warp[kGatherThreads / 32];
  Readers& readers = each_warp[thread_index() / 32];
  const int lane = thread_index() % 32;
  const auto channels = static_cast<int>(g.channels);
  int tile = block_index() * (kGatherThreads / 32) + thread_index() / 32;
  TileSums totals{take_coordinate(tile, (channels + kBand - 1) / kBand) * kBand, channels};
  if (tile >= lists.tiles) return;
  int sample = tile;
  const int left = take_coordinate(sample, lists.across) * kTileSide;
  const int top = take_coordinate(sample, lists.down) * kTileSide;
  const int count = smaller(lists.counts[tile], lists.capacity);
  for (int start = 0; start < count; start += 32) {
    const int pixel = start + lane < count ? lists.pixels[tile * lists.capacity + start + lane] : 0;
    prefetch(dy + pixel * channels + totals.first_channel,
             smaller(kBand, channels - totals.first_channel));
    const bool takes = start + lane < count && lists.is_left[pixel] == 0;
    const auto footprint = Footprint<float, Filter>::of(g, filter, flow, pixel);
    constexpr int kNowhere = -2 * kTileSide;
    __syncwarp();
    readers.sources[lane] = takes ? pixel * channels : -1;
    readers.by_row[lane] = weights_in_tile(footprint.rows, takes ? top : kNowhere);
    readers.by_column[lane] = weights_in_tile(footprint.columns, takes ? left : kNowhere);
    __syncwarp();
#pragma unroll 1
    for (int first = 0; first < smaller(32, count - start); first += TileSums::kAtOnce)
      totals.add(readers, first, dy);
  }
  const auto width = static_cast<int>(g.width), height = static_cast<int>(g.height);
  totals.for_each_pack([&](int row, int column, int channel, int part, int place) {
    if (top + row >= height || left + column >= width) return;
    const int at = ((sample * height + top + row) * width + left + column) * channels + channel;
    Pack<float, 4> pack;
    for (int c = 0; c < 4; ++c) pack[c] = totals.sums[part][4 * c + place];
    adds ? Scatter<float>{dx}.add(at, pack) : store(dx + at, pack);
  });
}

}  // namespace

template <class Filter>
Tensor gather_gradient_cuda(const WarpGeometry& g, const Filter& filter, const Tensor& flow,
                            const Tensor& dy, const Tensor& dx, bool adds) {
  const int64_t down = ceil_div(g.height, kTileSide), across = ceil_div(g.width, kTileSide);
  const int64_t tiles = dy.size(0) * down * across, pixels = dy.numel() / g.channels;
  // Room for a flow that packs pixels four times as densely, but never for more than dy holds.
  const int64_t reach =
      kTileSide + (filter.taps - 1) * std::min<int64_t>(filter.dilation, kTileSide);
  const int64_t capacity =
      smaller(smaller(reach * reach / 4, g.channels) * pixels / tiles + 32, INT32_MAX / tiles);
  const Tensor counts = zeros({tiles}, {dy.device(), DType::i32});
  const Tensor readers = empty({tiles, capacity}, counts.options());
  Tensor is_left = empty({pixels}, {dy.device(), DType::u8});
  const Lists lists{int(down),
                    int(across),
                    int(tiles),
                    int(capacity),
                    counts.mutable_data<int>(),
                    readers.mutable_data<int>(),
                    is_left.mutable_data<uint8_t>()};
  const auto* field = flow.data<float>(flow.layout());
  launch_kernel("sample.gather", dy.device(), list_readers<Filter>,
                {ceil_div(pixels, kGatherThreads), kGatherThreads}, g, filter, field, pixels,
                lists);
  dispatch_tuned(dy.dtype(), [&]<class T>() {
    launch_kernel(
        "sample.gather", dy.device(), gather_tiles<T, Filter>,
        {ceil_div(tiles * ceil_div(g.channels, kBand), kGatherThreads / 32), kGatherThreads}, g,
        filter, field, lists, dy.data<T>(kNhwc), dx.mutable_data<float>(kNhwc), adds);
  });
  return is_left;
}

bool gather_pays(const Tensor& dy, int64_t dilation) {
  return has_mma(dy.device()) && dy.size(1) >= 32 && dy.numel() >= 1 << 22 && dilation <= 2;
}

template Tensor gather_gradient_cuda(const WarpGeometry&, const Gaussian<4>&, const Tensor&,
                                     const Tensor&, const Tensor&, bool);
template Tensor gather_gradient_cuda(const WarpGeometry&, const Gaussian<0>&, const Tensor&,
                                     const Tensor&, const Tensor&, bool);

}  // namespace vt::detail
