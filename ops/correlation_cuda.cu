// Correlation as a banded matrix product on tensor cores.
//
// Pixels whose coordinates agree modulo the displacement step only ever meet each other, so each
// such phase is a small map of its own with a step of 1. A block owns an 8x8 tile of one phase, and
// each of its four warps two rows of that. The other map's halo streams through shared memory, a
// strip of 32 pixels at a time, while the next strip loads.
//
// Forward, a warp keeps its 16 pixels in registers, multiplies them by the strip and stores the
// band. Backward, it multiplies the band of dy by the strip and keeps the sums in registers, so
// neither gradient needs atomics.
#include <vistape/ops/correlation_problem.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/tiles.h>

namespace vt::detail {
namespace {

constexpr Layout kLast = Layout::channels_last;
constexpr int kThreads = 128;
constexpr int kTile = 8;
constexpr int kStrip = 32;
constexpr int kBand = kStrip - kTile + 1;  // The displacements across that one strip serves.
constexpr int kBandPitch = kStrip + 2;

struct Axis {
  int size, count, step;
  int before;  // Displacements ahead of zero.
  int tiles;
};

struct Geometry {
  Axis rows, columns;
  int channels;
  float scale;
};

// A block's phase and tile, and a thread's place in it. Coordinates count the phase's pixels.
struct Place {
  Geometry g;
  int64_t origin;
  int height, width, top, left, chunk;
  int row;  // The upper of the warp's two.
  int quad = thread_index() % 32 / 4;
  int in_quad = thread_index() % 4;

  __device__ Place(const Geometry& geometry, int chunks) : g(geometry) {
    int index = block_index();
    chunk = take_coordinate(index, chunks);
    left = take_coordinate(index, g.columns.tiles) * kTile;
    top = take_coordinate(index, g.rows.tiles) * kTile;
    const int phase_x = take_coordinate(index, g.columns.step);
    const int phase_y = take_coordinate(index, g.rows.step);
    origin = (int64_t{index} * g.rows.size + phase_y) * g.columns.size + phase_x;
    height = (g.rows.size - phase_y + g.rows.step - 1) / g.rows.step;
    width = (g.columns.size - phase_x + g.columns.step - 1) / g.columns.step;
    row = top + thread_index() / 32 * 2;
  }

  __device__ bool has(int y, int x) const { return y >= 0 && y < height && x >= 0 && x < width; }
  __device__ int64_t pixel(int y, int x) const {
    return origin + (y * g.rows.step * g.columns.size + x * g.columns.step);
  }
  __device__ int displacements() const { return g.rows.count * g.columns.count; }
};

// One stretch of a halo row, for kBand displacements across from `first`, and one chunk of
// channels.
struct Strip {
  int y, first, channel;

  __device__ int left(const Place& at) const { return at.left + first - at.g.columns.before; }
  __device__ int count(const Place& at) const { return smaller(kBand, at.g.columns.count - first); }
  /// The displacement down from one of the warp's rows; it may be out of range.
  __device__ int down(const Place& at, int half) const {
    return y - (at.row + half) + at.g.rows.before;
  }
  __device__ bool meets_warp(const Place& at) const {
    return down(at, 0) >= 0 && down(at, 1) < at.g.rows.count;
  }
  /// Whether columns 8 * part onwards hold anything in the band and in the map.
  __device__ bool uses(const Place& at, int part) const {
    const int x = left(at) + 8 * part;
    return y >= 0 && y < at.height && x + 8 > 0 && x < at.width && 8 * part < kTile + count(at) - 1;
  }
};

template <class T, int kChunk, int kPadBytes>
struct StripBuffers {
  static constexpr int kPiece = 16 / sizeof(T);
  // The padding spreads the pixels that a warp reads together over all banks.
  static constexpr int kPitch = kChunk + kPadBytes / sizeof(T);
  static constexpr int kBytes = sizeof(T) * 2 * kStrip * kPitch;

  __device__ static T* buffer(int which) { return dynamic_shared<T>() + which * kStrip * kPitch; }

  __device__ static void request(int which, const Place& at, const Strip& strip, const T* map) {
    constexpr int kPieces = kChunk / kPiece;
    const int offset = thread_index() % kPieces * kPiece;
    const int channel = strip.channel + offset;
    if (channel / 32 * 32 < at.g.channels) {
#pragma unroll
      for (int i = 0; i < kStrip; i += kThreads / kPieces) {
        const int column = i + thread_index() / kPieces;
        if (!strip.uses(at, column / 8)) continue;
        const int x = strip.left(at) + column;
        const bool present = x >= 0 && x < at.width && channel < at.g.channels;
        copy_async<16>(buffer(which) + column * kPitch + offset,
                       present ? map + at.pixel(strip.y, x) * at.g.channels + channel : map,
                       present);
      }
    }
    commit_copies();
  }
};

template <class T, int kChunk>
using ForwardBuffers = StripBuffers<T, kChunk, sizeof(T) == 4 ? 64 : 32>;
template <class T, int kChunk>
using BackwardBuffers = StripBuffers<T, kChunk, 32>;

// Passes the products through shared memory, so that a pixel's costs leave in one piece.
template <class T>
__device__ __forceinline__ void store_band(const Place& at, const Strip& strip,
                                           const float (&sums)[4][4], float* stage, T* out) {
  __syncwarp();
#pragma unroll
  for (int part = 0; part < 4; ++part) {
    float* mine = stage + at.quad * kBandPitch + 8 * part + 2 * at.in_quad;
    store(mine, Pack<float, 2>{sums[part][0], sums[part][1]});
    store(mine + kTile * kBandPitch, Pack<float, 2>{sums[part][2], sums[part][3]});
  }
  __syncwarp();
  const int across = thread_index() % 32;
  const int64_t pixel_step = int64_t{at.g.columns.step} * at.displacements();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int down = strip.down(at, half);
    if (down < 0 || down >= at.g.rows.count || at.row + half >= at.height ||
        across >= strip.count(at))
      continue;
    T* costs = out + at.pixel(at.row + half, at.left) * at.displacements() +
               (down * at.g.columns.count + strip.first + across);
#pragma unroll
    for (int i = 0; i < kTile; ++i) {
      if (at.left + i < at.width)
        costs[i * pixel_step] = T(stage[(half * kTile + i) * kBandPitch + i + across] * at.g.scale);
    }
  }
}

template <class T, int kChunk, Tf32 kMode>
__global__ void __launch_bounds__(kThreads, kChunk > 64 ? 3 : 6)
    forward_kernel(const __grid_constant__ Geometry geometry, const T* a, const T* b, T* out) {
  using Buffers = ForwardBuffers<T, kChunk>;
  const Place at(geometry, 1);
  const int channels = geometry.channels;
  float* stage =
      dynamic_shared<float>() + Buffers::kBytes / 4 + thread_index() / 32 * 16 * kBandPitch;
  const int end = at.top + kTile - 1 + geometry.rows.count - geometry.rows.before;
  const auto after = [&](Strip strip) {
    if (strip.channel + kChunk < channels)
      return Strip{strip.y, strip.first, strip.channel + kChunk};
    return strip.first + kBand < geometry.columns.count ? Strip{strip.y, strip.first + kBand, 0}
                                                        : Strip{strip.y + 1, 0, 0};
  };

  // A thread takes four neighbouring channels at once; any order of k serves if both sides share
  // it.
  Pack<float, 4> own[kChunk / 16][2];
  int own_channel = -1;
  float sums[4][4] = {};
  Strip strip{at.top - geometry.rows.before, 0, 0};
  Buffers::request(0, at, strip, b);
  for (int which = 0; strip.y < end; which ^= 1, strip = after(strip)) {
    if (own_channel != strip.channel) {
      own_channel = strip.channel;
#pragma unroll
      for (int i = 0; i < kChunk / 8; ++i) {
        const int channel = own_channel + i / 2 * 16 + 4 * at.in_quad;
        const bool present = channel < channels && at.has(at.row + i % 2, at.left + at.quad);
        own[i / 2][i % 2] =
            present ? load<4>(a + at.pixel(at.row + i % 2, at.left + at.quad) * channels + channel)
                    : Pack<float, 4>{};
      }
    }
    wait_copies<0>();
    __syncthreads();
    if (after(strip).y < end) Buffers::request(which ^ 1, at, after(strip), b);
    if (!strip.meets_warp(at)) continue;

    const T* halo = Buffers::buffer(which) + at.quad * Buffers::kPitch + 4 * at.in_quad;
    const bool used[4] = {strip.uses(at, 0), strip.uses(at, 1), strip.uses(at, 2),
                          strip.uses(at, 3)};
#pragma unroll
    for (int k = 0; k < kChunk / 16; ++k) {
      if (strip.channel + 16 * k >= channels) break;
      const Pack<float, 4>&upper = own[k][0], &lower = own[k][1];
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        if (!used[part]) continue;
        const Pack<float, 4> other = load<4>(halo + 8 * part * Buffers::kPitch + 16 * k);
        mma_tf32<kMode>(sums[part], {upper[0], lower[0], upper[1], lower[1]}, {other[0], other[1]});
        mma_tf32<kMode>(sums[part], {upper[2], lower[2], upper[3], lower[3]}, {other[2], other[3]});
      }
    }
    if (strip.channel + kChunk < channels) continue;
    store_band(at, strip, sums, stage, out);
#pragma unroll
    for (int i = 0; i < 16; ++i) sums[i / 4][i % 4] = 0;
  }
}

// The band of dy between the warp's pixels and a strip. It is stored with the pixels of a, so for
// the gradient of b it is read at the strip's pixels, with the displacements reversed.
template <class T>
__device__ __forceinline__ void load_band(const Place& at, const Strip& strip, bool of_b,
                                          const T* dy, Pack<float, 4> (&band)[4]) {
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const int half = i % 2;
    const int column = i / 2 * 4 + at.in_quad;
    const int down = strip.down(at, half);
    const int across = column - at.quad;
    const int x = strip.left(at) + column;
    const bool present = down >= 0 && down < at.g.rows.count && across >= 0 &&
                         across < strip.count(at) && at.has(strip.y, x) &&
                         at.has(at.row + half, at.left + at.quad);
    const int index = down * at.g.columns.count + strip.first + across;
    const int64_t source =
        of_b ? (at.pixel(strip.y, x) + 1) * at.displacements() - 1 - index
             : at.pixel(at.row + half, at.left + at.quad) * at.displacements() + index;
    band[i / 4][i % 4] = present ? float(dy[source]) : 0.0F;
  }
}

template <class T, int kChunk, Tf32 kMode, bool kOfB>
__global__ void __launch_bounds__(kThreads, kChunk > 64 ? 3 : 5)
    backward_kernel(const __grid_constant__ Geometry geometry, int chunks, const T* other,
                    const T* dy, T* gradient) {
  using Buffers = BackwardBuffers<T, kChunk>;
  const Place at(geometry, chunks);
  const int channels = geometry.channels - at.chunk * kChunk;
  const int end =
      smaller(at.height, at.top + kTile - 1 + geometry.rows.count - geometry.rows.before);
  const auto after = [&](Strip strip) {
    const bool more = strip.first + kBand < geometry.columns.count;
    return Strip{more ? strip.y : strip.y + 1, more ? strip.first + kBand : 0, strip.channel};
  };

  // Product j of a group takes channel 4g + j as its column g, so a thread loads four neighbours.
  float sums[kChunk / 32][4][4] = {};
  Strip strip{larger(0, at.top - geometry.rows.before), 0, at.chunk * kChunk};
  Buffers::request(0, at, strip, other);
  for (int which = 0; strip.y < end; which ^= 1, strip = after(strip)) {
    Pack<float, 4> band[4];
    if (strip.meets_warp(at)) load_band(at, strip, kOfB, dy, band);
    wait_copies<0>();
    __syncthreads();
    if (after(strip).y < end) Buffers::request(which ^ 1, at, after(strip), other);
    if (!strip.meets_warp(at)) continue;
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      if (!strip.uses(at, part)) continue;
      const T* halo =
          Buffers::buffer(which) + (8 * part + at.in_quad) * Buffers::kPitch + 4 * at.quad;
#pragma unroll
      for (int group = 0; group < kChunk / 32; ++group) {
        if (32 * group >= channels) break;
        const Pack<float, 4> near = load<4>(halo + 32 * group);
        const Pack<float, 4> far = load<4>(halo + 32 * group + 4 * Buffers::kPitch);
#pragma unroll
        for (int j = 0; j < 4; ++j) mma_tf32<kMode>(sums[group][j], band[part], {near[j], far[j]});
      }
    }
  }

#pragma unroll
  for (int i = 0; i < kChunk / 8; ++i) {
    const int group = i / 4;
    const int slot = i % 4;
    const int channel = 32 * group + 8 * at.in_quad + slot % 2 * 4;
    if (channel >= channels || !at.has(at.row + slot / 2, at.left + at.quad)) continue;
    const Pack<float, 4> four = {sums[group][0][slot], sums[group][1][slot], sums[group][2][slot],
                                 sums[group][3][slot]};
    store(gradient + at.pixel(at.row + slot / 2, at.left + at.quad) * geometry.channels +
              at.chunk * kChunk + channel,
          four * geometry.scale);
  }
}

// Strips load in pieces of 16 bytes, so other channel counts are padded with zeros first.
Tensor in_whole_pieces(const Tensor& map) {
  const int64_t piece = 16 / size_of(map.dtype());
  return pad(detach(map), {0, 0, 0, 0, 0, ceil_div(map.size(1), piece) * piece - map.size(1)});
}

Geometry geometry_of(const CorrelationProblem& p, const Tensor& map, bool of_b) {
  const auto axis = [&](int64_t size, CorrelationProblem::Search search) {
    const int64_t step = search.count == 1 ? 1 : search.step;
    return Axis{static_cast<int>(size), static_cast<int>(search.count), static_cast<int>(step),
                static_cast<int>(of_b ? search.count / 2 : (search.count - 1) / 2),
                static_cast<int>(ceil_div(ceil_div(size, step), kTile))};
  };
  return {axis(map.size(2), p.rows), axis(map.size(3), p.columns), static_cast<int>(map.size(1)),
          static_cast<float>(p.scale)};
}

int64_t tiles_of(const Geometry& g, int64_t batch) {
  return batch * g.rows.step * g.columns.step * g.rows.tiles * g.columns.tiles;
}

template <class Body>
void dispatch_kernel(const Tensor& map, const Body& body) {
  const auto with_chunk = [&]<class T, Tf32 kMode>() {
    map.size(1) <= 64 ? body.template operator()<T, 64, kMode>()
                      : body.template operator()<T, 256, kMode>();
  };
  if (map.dtype() == DType::bf16) return with_chunk.template operator()<bf16, Tf32::as_is>();
  if (allows_tf32()) return with_chunk.template operator()<float, Tf32::rounded>();
  with_chunk.template operator()<float, Tf32::split>();
}

}  // namespace

bool correlation_cuda_handles(const CorrelationProblem& p, const Tensor& a) {
  const bool pointwise =
      std::all_of(p.window.axes, p.window.axes + 3, [](const Sliding::Axis& axis) {
        return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0;
      });
  constexpr int64_t kFitsInt = int64_t{1} << 30;
  const bool small_enough =
      p.window.in_pixels() < kFitsInt && p.displacements() < kFitsInt && p.channels < kFitsInt;
  const bool phases_filled = p.rows.step <= a.size(2) && p.columns.step <= a.size(3);
  return may_tune(a) && p.multiply && pointwise && small_enough && phases_filled &&
         has_mma(a.device());
}

Tensor correlation_cuda(const CorrelationProblem& p, const Tensor& first, const Tensor& second) {
  const Tensor a = in_whole_pieces(first);
  const Tensor b = in_whole_pieces(second);
  const Geometry geometry = geometry_of(p, a, false);
  Tensor costs = empty(p.output_shape(), a.options(kLast));
  dispatch_kernel(a, [&]<class T, int kChunk, Tf32 kMode>() {
    constexpr int kStageBytes = kThreads / 32 * 16 * kBandPitch * 4;
    launch_kernel(
        "correlation.forward", a.device(), forward_kernel<T, kChunk, kMode>,
        {tiles_of(geometry, a.size(0)), kThreads, ForwardBuffers<T, kChunk>::kBytes + kStageBytes},
        geometry, a.data<T>(kLast), b.data<T>(kLast), costs.mutable_data<T>(kLast));
  });
  return costs;
}

Tensor correlation_gradient_cuda(const CorrelationProblem& p, bool of_b, const Tensor& other_map,
                                 const Tensor& dy) {
  const Tensor other = in_whole_pieces(other_map);
  const Geometry geometry = geometry_of(p, other, of_b);
  const Tensor gradient = empty(other.shape(), other.options(kLast));
  dispatch_kernel(other, [&]<class T, int kChunk, Tf32 kMode>() {
    const int chunks = static_cast<int>(ceil_div(geometry.channels, kChunk));
    launch_kernel(
        "correlation.backward", dy.device(),
        of_b ? backward_kernel<T, kChunk, kMode, true> : backward_kernel<T, kChunk, kMode, false>,
        {tiles_of(geometry, dy.size(0)) * chunks, kThreads, BackwardBuffers<T, kChunk>::kBytes},
        geometry, chunks, other.data<T>(kLast), dy.data<T>(kLast), gradient.mutable_data<T>(kLast));
  });
  return gradient.size(1) == p.channels ? gradient : slice(gradient, 1, 0, p.channels);
}

}  // namespace vt::detail
