// Correlation as a banded matrix product on tensor cores.
//
// Pixels whose coordinates agree modulo the displacement step only ever meet each other, so each
// such phase is a small map of its own with a step of 1. A block owns an 8x8 tile of one phase, and
// meets the other map's halo in strips of 32 pixels: one row, or two for a narrow search. The
// products are dense, and the band is picked from them, or spread for them, in shared memory.
//
// Forward, each warp multiplies the tile by one strip while the channels stream past. Backward, the
// strips stream past and the sums stay in registers, so neither gradient needs atomics.
#include <vistape/ops/support/tiles.h>
#include <vistape/ops/vision/correlation/problem.h>

namespace vt::detail {
namespace {

constexpr int kTile = 8;
constexpr int kOwn = kTile * kTile;
constexpr int kStrip = 32;
constexpr int kHalf = kStrip / 2;

template <class T>
inline constexpr int kPiece = 16 / sizeof(T);

struct TiledAxis {
  int size, count, step, tiles;
  /// Displacements ahead of zero. From b's side they are reversed.
  __device__ int before(bool of_b) const { return of_b ? count / 2 : (count - 1) / 2; }
};

struct Geometry {
  TiledAxis rows, columns;
  int channels, displacements;
  int strip_rows;
  float scale;

  VT_HD int strip_width() const { return strip_rows == 1 ? kStrip : kHalf; }
  /// The displacements across that a strip serves.
  VT_HD int band() const { return strip_width() - kTile + 1; }
  /// From the first half of a strip to the second.
  __device__ int half_down() const { return strip_rows - 1; }
  __device__ int half_across() const { return strip_width() - kHalf; }
};

// A block's phase and tile, and its share of the tile's work. Coordinates count the phase's pixels.
struct Place {
  int64_t origin;
  int row_step, column_step, height, width, top, left, share;

  __device__ Place(const Geometry& g, int shares)
      : row_step(g.rows.step * g.columns.size), column_step(g.columns.step) {
    int index = block_index();
    share = take_coordinate(index, shares);
    left = take_coordinate(index, g.columns.tiles) * kTile;
    top = take_coordinate(index, g.rows.tiles) * kTile;
    const int phase_x = take_coordinate(index, g.columns.step);
    const int phase_y = take_coordinate(index, g.rows.step);
    origin = (int64_t{index} * g.rows.size + phase_y) * g.columns.size + phase_x;
    height = (g.rows.size - phase_y + g.rows.step - 1) / g.rows.step;
    width = (g.columns.size - phase_x + g.columns.step - 1) / g.columns.step;
  }

  __device__ int64_t pixel(int y, int x) const {
    return origin + int64_t{y} * row_step + x * column_step;
  }
  __device__ int offset(int down, int across) const {
    return down * row_step + across * column_step;
  }
  __device__ bool has_column(int x) const { return x >= 0 && x < width; }
  __device__ bool has(int y, int x) const { return y < height && x < width; }
};

template <class T, bool kExact>
__device__ __forceinline__ void multiply(float (&sums)[4], const Words& a, uint32_t b0,
                                         uint32_t b1) {
  (std::is_same_v<T, bf16> ? mma_bf16 : kExact ? mma_f32 : mma_tf32)(sums, a, b0, b1);
}

// 16 rows of 32 bytes. Fragments count in words, so the same instruction serves f32.
template <class T>
__device__ __forceinline__ Words load_rows(const T* corner, int pitch) {
  return load_tile<false>(reinterpret_cast<const bf16*>(corner), pitch * int{sizeof(T) / 2});
}

// Shared memory holds two stages of channels, and then the products. Pitches are padded so that
// the rows that a warp takes together spread over all banks.
template <class T>
struct Forward {
  static constexpr int kWarps = kTile;
  static constexpr int kChunk = 8 * kPiece<T>;
  static constexpr int kPitch = kChunk + kPiece<T>;
  static constexpr int kStage = (kOwn + kWarps * kStrip) * kPitch;
  static constexpr int kProductPitch = kWarps * kStrip + 8;

  static int64_t bytes(int channels) {
    return sizeof(T) * larger(channels > kChunk ? 2 * kStage : kStage, kOwn * kProductPitch);
  }
};

// The part of a tile's halo that a block multiplies by, from the halo's corner.
struct Window {
  int first_row, rows, first_column, band;
};

// A warp writes a row of the tile. Each pixel's costs leave in runs that start with a sector of
// memory, since writing part of a sector costs more than writing all of it.
template <class T>
__device__ __forceinline__ void write_band(const Geometry& g, const Place& at, const Window& window,
                                           const T* products, T* out) {
  constexpr int kPitch = Forward<T>::kProductPitch;
  constexpr int kSector = 32 / sizeof(T);
  const int row = thread_index() / 32;
  if (!at.has(at.top + row, at.left)) return;
  const int first = larger(0, row - window.first_row);
  const int last = smaller(window.rows, g.rows.count + row - window.first_row);
  const int count = (last - first) * window.band;
  const int64_t start = at.pixel(at.top + row, at.left) * g.displacements +
                        (window.first_row + first - row) * g.columns.count + window.first_column;
  T* costs = in_register(out + start);
  products += row * kTile * kPitch + first * g.strip_width();
  const int per_pixel = at.column_step * g.displacements;
  const int reciprocal = (1 << 16) / window.band + 1;
  for (int run = thread_index() % 32; run < count + kSector - 1; run += 32) {
#pragma unroll
    for (int x = 0; x < kTile; ++x) {
      const int i = run - static_cast<int>((start + x * per_pixel) & (kSector - 1));
      const bool wanted = i >= 0 && i < count && at.left + x < at.width;
      const int down = i * reciprocal >> 16;
      const T cost =
          products[wanted ? x * (kPitch + 1) + i + down * (g.strip_width() - window.band) : 0];
      T* to = in_register(costs + (x * per_pixel + i + down * (g.columns.count - window.band)));
      if (wanted) *to = cost;
    }
  }
}

template <class T, bool kExact>
__global__ void __launch_bounds__(32 * Forward<T>::kWarps, 2)
    forward_kernel(const __grid_constant__ Geometry g, int windows, int bands, const T* a,
                   const T* b, T* out) {
  using F = Forward<T>;
  const Place at(g, windows * bands);
  const int warp = thread_index() / 32, lane = thread_index() % 32;
  const int rows = F::kWarps * g.strip_rows, first_column = at.share % bands * g.band();
  const Window window{at.share / bands * rows, rows, first_column,
                      smaller(g.band(), g.columns.count - first_column)};

  // A warp fetches its strip and a row of the tile, four pixels at a time.
  const int pixel = lane / 8, channel = lane % 8 * kPiece<T>;
  const int halo_top = at.top - g.rows.before(false);
  const int bottom = smaller(at.height, halo_top + g.rows.count + kTile - 1);
  const int y = halo_top + window.first_row + warp * g.strip_rows;
  const int x = at.left - g.columns.before(false) + first_column;
  const bool works = y + g.half_down() >= 0 && y < bottom;
  uint32_t present = 0;
#pragma unroll
  for (int i = 0; i < kStrip / 4; ++i) {
    const int row = y + i / 4 * g.half_down();
    const int column = i / 4 * g.half_across() + i % 4 * 4 + pixel;
    if (row >= 0 && row < bottom && column < window.band + kTile - 1 && at.has_column(x + column))
      present |= 1U << i;
  }
  const T* own = in_register(a + at.pixel(at.top + warp, at.left + pixel) * g.channels + channel);
  const T* other = in_register(b + at.pixel(y, x + pixel) * g.channels + channel);
  const int four = at.offset(0, 4) * g.channels;
  const int half = at.offset(g.half_down(), g.half_across()) * g.channels;
  const auto stage = [](int first) {
    return dynamic_shared<T>() + first / F::kChunk % 2 * F::kStage;
  };
  const auto request = [&](int first) {
    T* to = stage(first) + pixel * F::kPitch + channel;
    const bool wanted = first + channel < g.channels;
#pragma unroll
    for (int i = 0; i < kTile / 4; ++i) {
      copy_async(to + (warp * kTile + 4 * i) * F::kPitch, own + (first + i * four),
                 wanted && at.has(at.top + warp, at.left + 4 * i + pixel));
    }
    if (!works) return;
#pragma unroll
    for (int i = 0; i < kStrip / 4; ++i) {
      copy_async(to + (kOwn + warp * kStrip + 4 * i) * F::kPitch,
                 other + (first + i / 4 * half + i % 4 * four), wanted && has_bit(present, i));
    }
  };

  // Swaps the middle quarters of a load, so that a product's two words arrive side by side.
  const int swap = (lane / 16 - lane / 8 % 2) * (8 * F::kPitch - kPiece<T>);
  float sums[kOwn / 16][kStrip / 8][4] = {};
  const int window_top = halo_top + window.first_row;
  const int channels = window_top + rows > 0 && window_top < bottom ? g.channels : 0;
  if (channels > 0) request(0);
  for (int first = 0; first < channels; first += F::kChunk) {
    finish_copies();
    if (first + F::kChunk < channels) request(first + F::kChunk);
    if (!works) continue;
#pragma unroll
    for (int k = 0; k < F::kChunk; k += 2 * kPiece<T>) {
      if (k == F::kChunk / 2 && first + k >= channels) break;
      const T* strip = stage(first) + (kOwn + warp * kStrip) * F::kPitch + k + swap;
      const Words halves[2] = {load_rows(strip, F::kPitch),
                               load_rows(strip + kHalf * F::kPitch, F::kPitch)};
#pragma unroll
      for (int m = 0; m < kOwn / 16; ++m) {
        const Words pixels = load_rows(stage(first) + 16 * m * F::kPitch + k, F::kPitch);
#pragma unroll
        for (int n = 0; n < kStrip / 8; ++n)
          multiply<T, kExact>(sums[m][n], pixels, halves[n / 2][n % 2 * 2],
                              halves[n / 2][n % 2 * 2 + 1]);
      }
    }
  }

  __syncthreads();
  T* mine = dynamic_shared<T>() + lane / 4 * F::kProductPitch + warp * kStrip + lane % 4 * 2;
#pragma unroll
  for (int row = 0; row < kTile; ++row) {
#pragma unroll
    for (int n = 0; n < kStrip / 8; ++n) {
      const float* two = sums[row / 2][n] + row % 2 * 2;
      store(mine + row * kTile * F::kProductPitch + 8 * n,
            Pack<float, 2>{two[0], two[1]} * g.scale);
    }
  }
  __syncthreads();
  write_band(g, at, window, dynamic_shared<T>(), out);
}

// Shared memory holds two stages, each with a strip and its band of dy. The more channels a block
// has, the more of the tile each warp takes, so that what it reads from the strip serves more
// often.
template <class T, int kChunk>
struct Backward {
  static constexpr int kThreads = 128;
  static constexpr int kParts = kChunk < 128 ? kChunk / 32 : 4;  // Of 16 pixels, for a warp.
  static constexpr int kGroups = kChunk / kParts / 32;           // Of 32 channels.
  static constexpr int kPitch = kChunk + kPiece<T>;
  static constexpr int kBandPitch = kStrip + kPiece<T>;
  static constexpr int kStage = kStrip * kPitch + kOwn * kBandPitch;
  static constexpr int kBytes = 2 * kStage * sizeof(T);
};

// The band of dy between a tile and a strip. It is stored with the pixels of a, so for the gradient
// of b it is read at the strip's pixels, with the displacements reversed. Either way its place is
// linear in every coordinate. A thread takes one column of the tile, and one of each half strip.
template <class T>
struct BandReader {
  const T* source;
  int per_own_row, per_strip, per_half;
  int own, column;
  bool in_band[2];
  T coming[2][kTile];

  __device__ BandReader(const Geometry& g, const Place& at, bool of_b, int top, int first,
                        const T* dy) {
    // Neighbouring lanes read along memory.
    own = of_b ? thread_index() % kTile : thread_index() / 32 + thread_index() / kHalf % 2 * 4;
    column = of_b ? thread_index() / kTile : thread_index() % kHalf;
    const int x = at.left - g.columns.before(of_b) + first + column;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int across = column + half * g.half_across() - own;
      in_band[half] = across >= 0 && across < smaller(g.band(), g.columns.count - first) &&
                      at.has_column(x + half * g.half_across()) && at.left + own < at.width;
    }
    const int index = (top - at.top + g.rows.before(of_b)) * g.columns.count + first + column - own;
    source = dy + (of_b ? (at.pixel(top, x) + 1) * g.displacements - 1 - index
                        : at.pixel(at.top, at.left + own) * g.displacements + index);
    const int slanted = at.row_step * g.displacements - g.columns.count;
    const int per_row = of_b ? slanted : g.columns.count;
    per_own_row = of_b ? g.columns.count : slanted;
    per_strip = g.strip_rows * per_row;
    per_half = g.half_down() * per_row +
               g.half_across() * (of_b ? at.column_step * g.displacements - 1 : 1);
  }

  /// Starts to read the next strip's band. Each half meets the rows of the tile that `met` names.
  __device__ __forceinline__ void request(const uint32_t (&met)[2]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t wanted = in_band[half] ? met[half] : 0;
      const T* from = source + half * per_half;
#pragma unroll
      for (int row = 0; row < kTile; ++row, from += per_own_row) {
        from = in_register(from);
        coming[half][row] = has_bit(wanted, row) ? *from : T{};
      }
    }
    source += per_strip;
  }

  __device__ __forceinline__ void spread(T* band, int pitch) const {
#pragma unroll
    for (int i = 0; i < 2 * kTile; ++i)
      band[(i / 2 * kTile + own) * pitch + i % 2 * kHalf + column] = coming[i % 2][i / 2];
  }
};

// The b operands of four products, from 32 channels of a strip. The channels are dealt out to their
// columns so that a thread loads four neighbours, and ends with the sums of whole pieces.
template <bool kPairsOnce, class T>
__device__ __forceinline__ void load_columns(const T* corner, int pitch, Words (&b)[2]) {
  const int quad = thread_index() % 32 / 4, in_quad = thread_index() % 4;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      b[i] = *reinterpret_cast<const Words*>(corner + (4 * i + in_quad) * pitch + quad / 2 * 4 +
                                             quad % 2 * 16);
      // An operand is a pair of registers, one from each load. Adding zero puts them side by side
      // once, where the compiler would copy them again for every product. It takes more registers.
      for (int n = 0; kPairsOnce && n < 4; ++n)
        b[i][n] = __float_as_uint(__fadd_rn(__uint_as_float(b[i][n]), 0));
    } else {
#ifdef __CUDA_ARCH__
      const T* mine = corner + (8 * i + 2 * in_quad) * pitch + 4 * quad;
      const uint2 even = *reinterpret_cast<const uint2*>(mine);
      const uint2 odd = *reinterpret_cast<const uint2*>(mine + pitch);
      b[i] = {__byte_perm(even.x, odd.x, 0x5410), __byte_perm(even.x, odd.x, 0x7632),
              __byte_perm(even.y, odd.y, 0x5410), __byte_perm(even.y, odd.y, 0x7632)};
#endif
    }
  }
}

// Both gradients are one launch, which fills the card better. One that is null is not wanted.
template <class T, int kChunk, bool kExact>
__global__ void __launch_bounds__(Backward<T, kChunk>::kThreads, kChunk > 128  ? 2
                                                                 : kChunk > 64 ? 3
                                                                               : 5)
    backward_kernel(const __grid_constant__ Geometry g, int shares, const T* a, const T* b,
                    const T* dy, T* da, T* db) {
  using B = Backward<T, kChunk>;
  const Place at(g, shares);
  const bool both = da != nullptr && db != nullptr;
  const bool of_b = both ? at.share % 2 == 1 : da == nullptr;
  const int first_channel = (both ? at.share / 2 : at.share) * kChunk;
  const int halo_top = at.top - g.rows.before(of_b);
  const int top = larger(0, halo_top);
  const int bottom = smaller(at.height, halo_top + g.rows.count + kTile - 1);
  const int warp = thread_index() / 32;
  const int warp_row = warp / B::kParts * B::kParts * 2;
  const int warp_channel = warp % B::kParts * B::kGroups * 32;
  const auto rows_met = [&](int y) {
    const int end = smaller(y - halo_top + 1, at.height - at.top);
    return y < bottom ? bits_from(y - halo_top + 1 - g.rows.count, end, kTile) : 0;
  };

  float sums[B::kParts][B::kGroups][4][4] = {};
  int which = 0;
  for (int first = 0; first < g.columns.count; first += g.band()) {
    BandReader<T> reader(g, at, of_b, top, first, dy);
    const int pixel = thread_index() / 8, channel = thread_index() % 8 * kPiece<T>;
    const int left = at.left - g.columns.before(of_b) + first;
    const int right = smaller(at.width, left + g.columns.count - first + kTile - 1);
    const T* other =
        (of_b ? a : b) + at.pixel(top, left + pixel) * g.channels + first_channel + channel;
    uint32_t met[2];
    const auto request = [&](int y) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int down = half * g.half_down(), across = half * g.half_across();
        const int x = left + pixel + across;
        const int wanted =
            x >= 0 && x < right && y + down < bottom ? g.channels - first_channel - channel : 0;
        const T* from = in_register(other + at.offset(down, across) * g.channels);
        T* to =
            dynamic_shared<T>() + which * B::kStage + (half * kHalf + pixel) * B::kPitch + channel;
#pragma unroll
        for (int i = 0; i < kChunk; i += 8 * kPiece<T>)
          if (kChunk >= 8 * kPiece<T> || channel < kChunk) copy_async(to + i, from + i, i < wanted);
        met[half] = rows_met(y + down);
      }
      other += at.offset(g.strip_rows, 0) * g.channels;
      reader.request(met);
    };

    if (top < bottom) request(top);
    for (int y = top; y < bottom; y += g.strip_rows) {
      const T* strip = dynamic_shared<T>() + which * B::kStage;
      T* band = dynamic_shared<T>() + which * B::kStage + kStrip * B::kPitch;
      const bool works = ((met[0] | met[1]) >> warp_row) % (1U << 2 * B::kParts) != 0;
      reader.spread(band, B::kBandPitch);
      finish_copies();
      which ^= 1;
      if (y + g.strip_rows < bottom) request(y + g.strip_rows);
      if (!works) continue;
#pragma unroll
      for (int k = 0; k < kStrip; k += 2 * kPiece<T>) {
        Words columns[B::kGroups][2];
#pragma unroll
        for (int group = 0; group < B::kGroups; ++group)
          load_columns<(kChunk > 128 && !kExact)>(strip + k * B::kPitch + warp_channel + 32 * group,
                                                  B::kPitch, columns[group]);
#pragma unroll
        for (int m = 0; m < B::kParts; ++m) {
          const Words weights =
              load_rows(band + (warp_row * kTile + 16 * m) * B::kBandPitch + k, B::kBandPitch);
#pragma unroll
          for (int n = 0; n < 4 * B::kGroups; ++n) {
            multiply<T, kExact>(sums[m][n / 4][n % 4], weights, columns[n / 4][0][n % 4],
                                columns[n / 4][1][n % 4]);
          }
        }
      }
    }
  }

  const int x = at.left + thread_index() % 32 / 4;
  const int channel = first_channel + warp_channel + thread_index() % 4 * kPiece<T>;
  T* gradient = (of_b ? db : da) + at.pixel(at.top + warp_row, x) * g.channels + channel;
#pragma unroll
  for (int row = 0; row < 2 * B::kParts; ++row) {
    T* to = in_register(gradient + at.offset(row, 0) * g.channels);
#pragma unroll
    for (int i = 0; i < 8 * B::kGroups; i += kPiece<T>) {
      Pack<float, kPiece<T>> piece;
#pragma unroll
      for (int j = 0; j < kPiece<T>; ++j)
        piece[j] = sums[row / 2][i / 8][j % 4][row % 2 * 2 + (i + j) / 4 % 2] * g.scale;
      if (at.has(at.top + warp_row + row, x) && channel + 4 * i < g.channels)
        store(to + 4 * i, piece);
    }
  }
}

Geometry geometry_of(const CorrelationProblem& p, const Tensor& map) {
  const auto axis = [&](int64_t size, CorrelationProblem::Search search) {
    const int64_t step = search.count == 1 ? 1 : search.step;
    return TiledAxis{static_cast<int>(size), static_cast<int>(search.count), static_cast<int>(step),
                     static_cast<int>(ceil_div(ceil_div(size, step), kTile))};
  };
  return {axis(map.size(2), p.rows),
          axis(map.size(3), p.columns),
          static_cast<int>(map.size(1)),
          static_cast<int>(p.displacements()),
          p.columns.count + kTile - 1 <= kHalf ? 2 : 1,
          static_cast<float>(p.scale)};
}

int64_t tiles_of(const Geometry& g, int64_t batch) {
  return batch * g.rows.step * g.columns.step * g.rows.tiles * g.columns.tiles;
}

template <class Body>
void dispatch_product(DType dtype, const Body& body) {
  if (dtype == DType::bf16) return body.template operator()<bf16, false>();
  allows_tf32() ? body.template operator()<float, false>()
                : body.template operator()<float, true>();
}

}  // namespace

bool correlation_cuda_handles(const CorrelationProblem& p, const Tensor& a) {
  if (!p.multiply || !may_tune(a) || p.rows.step > a.size(2) || p.columns.step > a.size(3))
    return false;
  // Offsets within a tile or a strip are ints.
  const bool fits_int =
      p.window.in_pixels() < 1 << 30 && larger(p.channels, p.displacements()) <
                                            (1 << 26) / (p.rows.step * a.size(3) + p.columns.step);
  // 90 KiB, which every card with mma has.
  const int64_t most_bytes = Forward<float>::bytes(INT32_MAX);
  return fits_int && has_mma(a.device()) && most_bytes <= shared_bytes_limit(a.device());
}

Tensor correlation_cuda(const CorrelationProblem& p, const Tensor& a, const Tensor& b) {
  const Geometry g = geometry_of(p, a);
  Tensor costs = empty(p.output_shape(), a.options(kNhwc));
  dispatch_product(a.dtype(), [&]<class T, bool kExact>() {
    using F = Forward<T>;
    const auto windows =
        static_cast<int>(ceil_div(g.rows.count + kTile - 1, F::kWarps * g.strip_rows));
    const auto bands = static_cast<int>(ceil_div(g.columns.count, g.band()));
    launch_kernel("correlation.forward", a.device(), forward_kernel<T, kExact>,
                  {tiles_of(g, a.size(0)) * windows * bands, 32 * F::kWarps, F::bytes(g.channels)},
                  g, windows, bands, a.data<T>(kNhwc), b.data<T>(kNhwc),
                  costs.mutable_data<T>(kNhwc));
  });
  return costs;
}

void correlation_gradients_cuda(const CorrelationProblem& p, const Tensor& a, const Tensor& b,
                                const Tensor& dy, Gradients& grads) {
  const Geometry g = geometry_of(p, a);
  const Tensor da = grads.needed(0) ? empty(a.shape(), a.options(kNhwc)) : Tensor();
  const Tensor db = grads.needed(1) ? empty(b.shape(), b.options(kNhwc)) : Tensor();
  dispatch_product(a.dtype(), [&]<class T, bool kExact>() {
    const auto run = [&]<int kChunk>() {
      using B = Backward<T, kChunk>;
      const auto shares =
          static_cast<int>(ceil_div(g.channels, kChunk) * (da.defined() + db.defined()));
      launch_kernel("correlation.backward", a.device(), backward_kernel<T, kChunk, kExact>,
                    {tiles_of(g, a.size(0)) * shares, B::kThreads, B::kBytes}, g, shares,
                    a.data<T>(kNhwc), b.data<T>(kNhwc), dy.data<T>(kNhwc),
                    mutable_data_or_null<T>(da, kNhwc), mutable_data_or_null<T>(db, kNhwc));
    };
    if (g.channels <= 32) return run.template operator()<32>();
    if (g.channels <= 64) return run.template operator()<64>();
    if (g.channels <= 128) return run.template operator()<128>();
    run.template operator()<256>();
  });
  if (da.defined()) grads.add(0, da);
  if (db.defined()) grads.add(1, db);
}

}  // namespace vt::detail
