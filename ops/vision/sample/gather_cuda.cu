// resample2d's image gradient, without an atomic for each tap and channel. Each output pixel joins
// the lists of the 4x4 tiles of the image that it reads. A tile's gradient is then a matrix product
// for one warp: the weights [16, readers] times dy [readers, channels]. A pixel that finds a list
// full is left to be scattered.
#include <vistape/ops/support/load_if.h>
#include <vistape/ops/support/warp_tile.h>
#include <vistape/ops/vision/sample/gaussian.h>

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

// The rule's cells, one axis at a time.
struct Footprints {
  GaussianRule rule;
  const float* flow;
  int width, height, out_width, out_height, channels;

  VT_HD int origin(int pixel, bool is_down) const {
    return is_down ? pixel / out_width % out_height : pixel % out_width;
  }

  /// Calls visit(index, weight) for a pixel's cells along an axis, in order.
  template <class Visit>
  VT_HD void for_each_cell(int pixel, bool is_down, const Visit& visit) const {
    const float* own = flow + int64_t{3} * pixel;
    if (std::isnan(own[0]) || std::isnan(own[1]) || std::isnan(own[2])) return;
    for (int block = 0; block < rule.blocks(); ++block) {
      const auto cells = rule.along<Dual<float, 0>>(own[is_down], origin(pixel, is_down), own[2],
                                                    block, is_down ? height : width);
      VT_UNROLL
      for (int i = 0; i < 4; ++i)
        if (cells.index[i] >= 0) visit(cells.index[i], cells.weight[i].value);
    }
  }

  /// Calls visit(tile) for the tiles from the first of those cells to the last.
  template <class Visit>
  __device__ void for_each_tile(int pixel, bool is_down, const Visit& visit) const {
    const int low = linear_at(flow[int64_t{3} * pixel + is_down], origin(pixel, is_down)).index[0];
    const auto tile = [&](int step) {
      return clamped(low + step * rule.dilation, 0, (is_down ? height : width) - 1) / kTileSide;
    };
    for (int i = tile(1 - rule.side / 2); i <= tile(rule.side / 2); ++i) visit(i);
  }
};

__global__ void list_readers(Footprints g, int pixels, Lists lists) {
  const int pixel = block_index() * kGatherThreads + thread_index();
  if (pixel >= pixels) return;
  const int sample = pixel / (g.out_height * g.out_width);
  bool is_left = false;
  g.for_each_tile(pixel, true, [&](int y) {
    g.for_each_tile(pixel, false, [&](int x) {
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

// A pixel's weights by their place in a tile; minus zero where there is none.
__device__ Weights weights_in_tile(const Footprints& g, int pixel, bool is_down, int start) {
  Weights weights = {-0.0F, -0.0F, -0.0F, -0.0F};
  g.for_each_cell(pixel, is_down, [&](int index, float weight) {
    for (int i = 0; i < kTileSide; ++i)
      if (index == start + i) weights[i] += weight;
  });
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

template <class T>
__global__ void __launch_bounds__(kGatherThreads, 5)
    gather_tiles(Footprints g, Lists lists, const T* dy, float* dx, bool adds) {
  __shared__ Readers each_warp[kGatherThreads / 32];
  Readers& readers = each_warp[thread_index() / 32];
  const int lane = thread_index() % 32;
  const int width = g.width, height = g.height, channels = g.channels;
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
    constexpr int kNowhere = -2 * kTileSide;
    __syncwarp();
    readers.sources[lane] = takes ? pixel * channels : -1;
    readers.by_row[lane] = weights_in_tile(g, pixel, true, takes ? top : kNowhere);
    readers.by_column[lane] = weights_in_tile(g, pixel, false, takes ? left : kNowhere);
    __syncwarp();
#pragma unroll 1
    for (int first = 0; first < smaller(32, count - start); first += TileSums::kAtOnce)
      totals.add(readers, first, dy);
  }
  totals.for_each_pack([&](int row, int column, int channel, int part, int place) {
    if (top + row >= height || left + column >= width) return;
    const int at = ((sample * height + top + row) * width + left + column) * channels + channel;
    Pack<float, 4> pack;
    for (int c = 0; c < 4; ++c) pack[c] = totals.sums[part][4 * c + place];
    adds ? Scatter<float>{dx}.add(at, pack) : store(dx + at, pack);
  });
}

template <class T>
struct ScatterLeft {
  Footprints g;
  const uint8_t* is_left;
  const T* dy;
  Scatter<float> dx;

  VT_HD void operator()(int64_t pixel, Lanes lanes) const {
    if (is_left[pixel] == 0) return;
    const int64_t top = pixel / (int64_t{g.out_height} * g.out_width) * g.height;
    g.for_each_cell(int(pixel), true, [&](int row, float down) {
      g.for_each_cell(int(pixel), false, [&](int column, float across) {
        for (const int64_t pack : lanes) {
          dx.add(((top + row) * g.width + column) * g.channels + 4 * pack,
                 load<4>(dy + pixel * g.channels + 4 * pack) * (down * across));
        }
      });
    });
  }
};

}  // namespace

void gather_gradient_cuda(const GaussianRule& rule, const Shape& image, const Tensor& flow,
                          const Tensor& dy, Gradients& grads) {
  const Tensor field = converted(flow, flow.options(DType::f32, kNhwc));
  const Footprints g{rule,          field.data<float>(kNhwc), int(image[3]),
                     int(image[2]), int(dy.size(3)),          int(dy.size(2)),
                     int(image[1])};
  const int64_t down = ceil_div(g.height, kTileSide), across = ceil_div(g.width, kTileSide);
  const int64_t tiles = dy.size(0) * down * across, pixels = dy.numel() / g.channels;
  // Room for a flow that packs pixels four times as densely, but never for more than dy holds.
  const int64_t reach = kTileSide + (rule.side - 1) * rule.dilation;
  const int64_t capacity =
      smaller(smaller(reach * reach / 4, image[1]) * pixels / tiles + 32, INT32_MAX / tiles);
  const Tensor counts = zeros({tiles}, {dy.device(), DType::i32});
  const Tensor readers = empty({tiles, capacity}, counts.options());
  const Tensor is_left = empty({pixels}, {dy.device(), DType::u8});
  const Lists lists{int(down),
                    int(across),
                    int(tiles),
                    int(capacity),
                    counts.mutable_data<int>(),
                    readers.mutable_data<int>(),
                    is_left.mutable_data<uint8_t>()};
  launch_kernel("sample.gather", dy.device(), list_readers,
                {ceil_div(pixels, kGatherThreads), kGatherThreads}, g, pixels, lists);
  // A gather needs no zeros to start from, but bf16 is rounded only after the tape's last sum.
  const bool is_fresh = dy.dtype() == DType::f32;
  const Tensor dx = is_fresh ? empty(image, dy.options(kNhwc)) : grads.buffer(0, kNhwc, true);
  dispatch_tuned(dy.dtype(), [&]<class T>() {
    auto* sums = dx.mutable_data<float>(kNhwc);
    launch_kernel(
        "sample.gather", dy.device(), gather_tiles<T>,
        {ceil_div(tiles * ceil_div(g.channels, kBand), kGatherThreads / 32), kGatherThreads}, g,
        lists, dy.data<T>(kNhwc), sums, !is_fresh);
    launch_on_gpu(dy.device(), Rows{pixels, g.channels / 4, 1, 4},
                  ScatterLeft<T>{g, lists.is_left, dy.data<T>(kNhwc), {sums}});
  });
  if (is_fresh) grads.add(0, dx);
}

bool gathered_gradient_pays(const GaussianRule& rule, const Tensor& x, const Shape& y) {
  return may_tune(x) && has_mma(x.device()) && !mode().deterministic && y[1] >= 32 &&
         y.numel() >= 1 << 22 && std::max(x.numel(), y.numel()) <= INT32_MAX &&
         rule.dilation <= 2 && rule.side <= 16;
}

}  // namespace vt::detail
