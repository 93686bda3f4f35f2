// Correlation as a banded matrix product on tensor cores.
//
// Pixels whose coordinates agree modulo the displacement step only ever meet each other, so each
// such phase is a small map of its own with a step of 1. A block owns an 8x8 tile of one phase, and
// meets the other map's halo in strips of 32 pixels: one row, or two for a narrow search. The
// products are dense, and the band is picked from them, or spread for them, in shared memory.
//
// Forward, each warp multiplies the tile by one strip while the channels stream past. Backward, the
// strips stream past and the sums stay in registers, so neither gradient needs atomics.
#include <vistape/ops/support/warp_tile.h>
#include <vistape/ops/vision/correlation/problem.h>

namespace vt::detail {
namespace {

constexpr int kTile = 8;
constexpr int kOwn = kTile * kTile;
constexpr int kStrip = 32;
constexpr int kHalf = kStrip / 2;

struct TiledAxis {
  int size, count, step, tiles = int(ceil_div(ceil_div(size, step), kTile));
  /// Displacements ahead of zero. From b's side they are reversed.
  __device__ int before(bool of_b) const { return of_b ? count / 2 : (count - 1) / 2; }
};

struct Geometry {
  TiledAxis rows, columns;
  int channels, displacements;
  float scale;
  int strip_rows = columns.count + kTile - 1 <= kHalf ? 2 : 1;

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

// The pixels of the other map that a tile meets. It ends where the map does, but may start outside.
struct Halo {
  int top, left, bottom;
  __device__ Halo(const Geometry& g, const Place& at, bool of_b)
      : top(at.top - g.rows.before(of_b)),
        left(at.left - g.columns.before(of_b)),
        bottom(smaller(at.height, top + g.rows.count + kTile - 1)) {}
};

// The part of a halo that a forward block multiplies by, from the halo's corner.
struct Window {
  int first_row, rows, first_column, band;
};

// Shared memory holds two stages of channels, and then the products.
template <class T>
struct ForwardLayout {
  static constexpr int kWarps = kTile, kChunk = 8 * kPiece<T>;
  using Stage = SharedTile<T, kChunk>;  // A row for each pixel of the tile, and then of each strip.
  using Products = SharedTile<T, kWarps * kStrip, 8>;
  static constexpr int kStage = (kOwn + kWarps * kStrip) * Stage::kPitch;

  VT_DEVICE static Stage stage(int first_channel) {
    return {dynamic_shared<T>() + first_channel / kChunk % 2 * kStage};
  }
  static int64_t bytes(int channels) {
    return sizeof(T) * larger(channels > kChunk ? 2 * kStage : kStage, kOwn * Products::kPitch);
  }
};

// A warp fetches its strip and a row of the tile, four pixels at a time.
template <class T>
struct ChannelReader {
  int pixel = lane_index() / 8, channel = lane_index() % 8 * kPiece<T>;
  bool has_strip;
  uint32_t present = 0;  // A bit for each of the thread's pixels of the strip.
  const T *own, *other;
  int four, half;  // From a pixel to the fourth after it, and to the second half of the strip.

  VT_DEVICE ChannelReader(const Geometry& g, const Place& at, const Halo& halo,
                          const Window& window, const T* a, const T* b) {
    const int y = halo.top + window.first_row + warp_index() * g.strip_rows;
    const int x = halo.left + window.first_column;
    has_strip = y + g.half_down() >= 0 && y < halo.bottom;
    for (int i = 0; i < kStrip / 4; ++i) {
      const int row = y + i / 4 * g.half_down();
      const int column = i / 4 * g.half_across() + i % 4 * 4 + pixel;
      if (row >= 0 && row < halo.bottom && column < window.band + kTile - 1 &&
          at.has_column(x + column))
        present |= 1U << i;
    }
    own = in_register(a + at.pixel(at.top + warp_index(), at.left + pixel) * g.channels + channel);
    other = in_register(b + at.pixel(y, x + pixel) * g.channels + channel);
    four = at.offset(0, 4) * g.channels;
    half = at.offset(g.half_down(), g.half_across()) * g.channels;
  }

  VT_DEVICE void request(const Geometry& g, const Place& at, int first) const {
    const auto to = ForwardLayout<T>::stage(first).at(pixel, channel);
    const bool wanted = first + channel < g.channels;
    for (int i = 0; i < kTile / 4; ++i) {
      copy_async(to.at(warp_index() * kTile + 4 * i).data, own + (first + i * four),
                 wanted && at.has(at.top + warp_index(), at.left + 4 * i + pixel));
    }
    if (!has_strip) return;
    for (int i = 0; i < kStrip / 4; ++i) {
      copy_async(to.at(kOwn + warp_index() * kStrip + 4 * i).data,
                 other + (first + i / 4 * half + i % 4 * four), wanted && has_bit(present, i));
    }
  }
};

// A warp writes a row of the tile. Each pixel's costs leave in runs that start with a sector of
// memory, since writing part of a sector costs more than writing all of it.
template <class T>
VT_DEVICE void write_band(const Geometry& g, const Place& at, const Window& window,
                          const T* products, T* out) {
  constexpr int kPitch = ForwardLayout<T>::Products::kPitch;
  constexpr int kSector = 32 / sizeof(T);
  const int row = warp_index();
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
  for (int run = lane_index(); run < count + kSector - 1; run += 32) {
    VT_UNROLL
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

template <class T, Tf32 kHow>
__global__ void __launch_bounds__(32 * ForwardLayout<T>::kWarps, 2)
    forward_kernel(const __grid_constant__ Geometry g, int windows, int bands, const T* a,
                   const T* b, T* out) {
  using F = ForwardLayout<T>;
  const Place at(g, windows * bands);
  const Halo halo(g, at, false);
  const int rows = F::kWarps * g.strip_rows, first_column = at.share % bands * g.band();
  const Window window{at.share / bands * rows, rows, first_column,
                      smaller(g.band(), g.columns.count - first_column)};
  const ChannelReader<T> reader(g, at, halo, window, a, b);
  const int top = halo.top + window.first_row;
  const int channels = top + rows > 0 && top < halo.bottom ? g.channels : 0;

  Sums<kStrip> sums[kOwn / 16];
  if (channels > 0) reader.request(g, at, 0);
  for (int first = 0; first < channels; first += F::kChunk) {
    finish_copies();
    if (first + F::kChunk < channels) reader.request(g, at, first + F::kChunk);
    if (!reader.has_strip) continue;
    const auto tile = F::stage(first), strip = tile.at(kOwn + warp_index() * kStrip);
    VT_UNROLL
    for (int k = 0; k < F::kChunk; k += kTerms<T>) {
      if (k == F::kChunk / 2 && first + k >= channels) break;
      const auto right = strip.at(0, k).template right_transposed<kStrip>();
      VT_UNROLL
      for (int m = 0; m < kOwn / 16; ++m)
        sums[m].add_product<kHow>(tile.at(16 * m, k).left(), right);
    }
  }

  const typename F::Products products{dynamic_shared<T>()};
  __syncthreads();
  VT_UNROLL
  for (int m = 0; m < kOwn / 16; ++m)
    products.at(16 * m, warp_index() * kStrip).store(sums[m] * g.scale);
  __syncthreads();
  write_band(g, at, window, products.data, out);
}

// Shared memory holds two stages, each with a strip and its band of dy. The more channels a block
// has, the more of the tile each warp takes, so that what it reads from the strip serves more
// often.
template <class T, int kChunk>
struct BackwardLayout {
  static constexpr int kThreads = 128;
  static constexpr int kParts = kChunk < 128 ? kChunk / 32 : 4;  // Of 16 pixels, for a warp.
  static constexpr int kGroups = kChunk / kParts / 32;           // Of 32 channels.
  using Strip = SharedTile<T, kChunk>;
  using Band = SharedTile<T, kStrip>;
  static constexpr int kStage = kStrip * Strip::kPitch + kOwn * Band::kPitch;

  VT_DEVICE static Strip strip(int stage) { return {dynamic_shared<T>() + stage * kStage}; }
  VT_DEVICE static Band band(int stage) { return {strip(stage).at(kStrip).data}; }
};

// Copies strip after strip of a halo, for the displacements across from `first` on. A thread takes
// one pixel of each half strip.
template <class T>
struct StripReader {
  int pixel = thread_index() / 8, channel = thread_index() % 8 * kPiece<T>;
  int x, right, channels_left;
  const T* source;

  VT_DEVICE StripReader(const Geometry& g, const Place& at, const Halo& halo, int first,
                        int first_channel, const T* map)
      : x(halo.left + first + pixel),
        right(smaller(at.width, halo.left + g.columns.count + kTile - 1)),
        channels_left(g.channels - first_channel - channel),
        source(map + at.pixel(larger(0, halo.top), x) * g.channels + first_channel + channel) {}

  template <int kChunk>
  VT_DEVICE void request(const Geometry& g, const Place& at, SharedTile<T, kChunk> to, int y,
                         int bottom) {
    VT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int down = half * g.half_down(), across = half * g.half_across();
      const int wanted =
          x + across >= 0 && x + across < right && y + down < bottom ? channels_left : 0;
      const T* from = in_register(source + at.offset(down, across) * g.channels);
      for (int i = 0; i < kChunk; i += 8 * kPiece<T>) {
        if (kChunk >= 8 * kPiece<T> || channel < kChunk)
          copy_async(to.at(pixel, channel).at(half * kHalf, i).data, from + i, i < wanted);
      }
    }
    source += at.offset(g.strip_rows, 0) * g.channels;
  }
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
    own = of_b ? thread_index() % kTile : warp_index() + thread_index() / kHalf % 2 * 4;
    column = of_b ? thread_index() / kTile : thread_index() % kHalf;
    const int x = at.left - g.columns.before(of_b) + first + column;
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
  VT_DEVICE void request(const uint32_t (&met)[2]) {
    VT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const uint32_t wanted = in_band[half] ? met[half] : 0;
      const T* from = source + half * per_half;
      for (int row = 0; row < kTile; ++row, from += per_own_row) {
        from = in_register(from);
        coming[half][row] = has_bit(wanted, row) ? *from : T{};
      }
    }
    source += per_strip;
  }

  VT_DEVICE void spread(SharedTile<T, kStrip> band) const {
    for (int i = 0; i < 2 * kTile; ++i)
      *band.at(i / 2 * kTile + own, i % 2 * kHalf + column).data = coming[i % 2][i / 2];
  }
};

// Both gradients are one launch, which fills the card better. One that is null is not wanted.
template <class T, int kChunk, Tf32 kHow>
__global__ void __launch_bounds__(BackwardLayout<T, kChunk>::kThreads, kChunk > 128  ? 2
                                                                       : kChunk > 64 ? 3
                                                                                     : 5)
    backward_kernel(const __grid_constant__ Geometry g, int shares, const T* a, const T* b,
                    const T* dy, T* da, T* db) {
  using B = BackwardLayout<T, kChunk>;
  const Place at(g, shares);
  const bool both = da != nullptr && db != nullptr;
  const bool of_b = both ? at.share % 2 == 1 : da == nullptr;
  const int first_channel = (both ? at.share / 2 : at.share) * kChunk;
  const Halo halo(g, at, of_b);
  const int top = larger(0, halo.top);
  const int warp_row = warp_index() / B::kParts * B::kParts * 2;
  const int warp_channel = warp_index() % B::kParts * B::kGroups * 32;
  const auto rows_met = [&](int y) {
    const int end = smaller(y - halo.top + 1, at.height - at.top);
    return y < halo.bottom ? bits_from(y - halo.top + 1 - g.rows.count, end, kTile) : 0;
  };

  Sums<32> sums[B::kParts][B::kGroups];
  int stage = 0;
  for (int first = 0; first < g.columns.count; first += g.band()) {
    BandReader<T> bands(g, at, of_b, top, first, dy);
    StripReader<T> strips(g, at, halo, first, first_channel, of_b ? a : b);
    uint32_t met[2];
    const auto request = [&](int y) {
      strips.request(g, at, B::strip(stage), y, halo.bottom);
      for (int half = 0; half < 2; ++half) met[half] = rows_met(y + half * g.half_down());
      bands.request(met);
    };

    if (top < halo.bottom) request(top);
    for (int y = top; y < halo.bottom; y += g.strip_rows) {
      const auto strip = B::strip(stage).at(0, warp_channel);
      const auto band = B::band(stage).at(warp_row * kTile);
      const bool works = ((met[0] | met[1]) >> warp_row) % (1U << 2 * B::kParts) != 0;
      bands.spread(B::band(stage));
      finish_copies();
      stage ^= 1;
      if (y + g.strip_rows < halo.bottom) request(y + g.strip_rows);
      if (!works) continue;
      VT_UNROLL
      for (int k = 0; k < kStrip; k += kTerms<T>) {
        Right<T, 32> channels[B::kGroups];
        for (int n = 0; n < B::kGroups; ++n)
          channels[n] = strip.at(k, 32 * n).right_in_pieces(kChunk > 128 && kHow != Tf32::exact);
        VT_UNROLL
        for (int m = 0; m < B::kParts; ++m) {
          const auto weights = band.at(16 * m, k).left();
          for (int n = 0; n < B::kGroups; ++n)
            sums[m][n].template add_product<kHow>(weights, channels[n]);
        }
      }
    }
  }

  const int x = at.left + Sums<32>::row(0);
  const int channel = first_channel + warp_channel + lane_index() % 4 * kPiece<T>;
  T* gradient = (of_b ? db : da) + at.pixel(at.top + warp_row, x) * g.channels + channel;
  VT_UNROLL
  for (int row = 0; row < 2 * B::kParts; ++row) {
    T* to = in_register(gradient + at.offset(row, 0) * g.channels);
    VT_UNROLL
    for (int c = 0; c < 32 * B::kGroups; c += 4 * kPiece<T>) {
      if (at.has(at.top + warp_row + row, x) && channel + c < g.channels)
        store(to + c, sums[row / 2][c / 32].template piece<T>(row % 2, c % 32) * g.scale);
    }
  }
}

Geometry geometry_of(const CorrelationProblem& p, const Tensor& map) {
  const auto axis = [&](int64_t size, CorrelationProblem::Search search) {
    return TiledAxis{int(size), int(search.count), search.count == 1 ? 1 : int(search.step)};
  };
  return {axis(map.size(2), p.rows), axis(map.size(3), p.columns), int(map.size(1)),
          int(p.displacements()), float(p.scale)};
}

template <class T, Tf32 kHow>
Tensor banded_product(std::string_view op, const CorrelationProblem& p, const Tensor& a,
                      const Tensor& b) {
  using F = ForwardLayout<T>;
  const Geometry g = geometry_of(p, a);
  const int64_t tiles = a.size(0) * g.rows.step * g.columns.step * g.rows.tiles * g.columns.tiles;
  const auto windows =
      static_cast<int>(ceil_div(g.rows.count + kTile - 1, F::kWarps * g.strip_rows));
  const auto bands = static_cast<int>(ceil_div(g.columns.count, g.band()));
  const Tensor costs = empty(p.output_shape(), a.options(kNhwc));
  launch_kernel("correlation.forward", a.device(), forward_kernel<T, kHow>,
                {tiles * windows * bands, 32 * F::kWarps, F::bytes(g.channels)}, g, windows, bands,
                a.data<T>(kNhwc), b.data<T>(kNhwc), costs.mutable_data<T>(kNhwc));
  return record(op, {a, b}, costs, [=](const Tensor& given, Gradients& grads) {
    const Tensor dy = channels_last(given);
    const Tensor da = grads.needed(0) ? empty(a.shape(), a.options(kNhwc)) : Tensor();
    const Tensor db = grads.needed(1) ? empty(b.shape(), b.options(kNhwc)) : Tensor();
    const auto run = [&]<int kChunk>(BackwardLayout<T, kChunk> form) {
      const auto shares =
          static_cast<int>(ceil_div(g.channels, kChunk) * (da.defined() + db.defined()));
      launch_kernel("correlation.backward", a.device(), backward_kernel<T, kChunk, kHow>,
                    {tiles * shares, form.kThreads, 2 * form.kStage * sizeof(T)}, g, shares,
                    a.data<T>(kNhwc), b.data<T>(kNhwc), dy.data<T>(kNhwc),
                    mutable_data_or_null<T>(da, kNhwc), mutable_data_or_null<T>(db, kNhwc));
      grads.add(0, da);
      grads.add(1, db);
    };
    if (g.channels <= 32) return run(BackwardLayout<T, 32>{});
    if (g.channels <= 64) return run(BackwardLayout<T, 64>{});
    g.channels <= 128 ? run(BackwardLayout<T, 128>{}) : run(BackwardLayout<T, 256>{});
  });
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
  const int64_t most_bytes = ForwardLayout<float>::bytes(INT32_MAX);
  return fits_int && has_mma(a.device()) && most_bytes <= shared_bytes_limit(a.device());
}

Tensor correlation_cuda(std::string_view op, const CorrelationProblem& p, const Tensor& a,
                        const Tensor& b) {
  if (a.dtype() == DType::bf16) return banded_product<bf16, Tf32::truncated>(op, p, a, b);
  return allows_tf32() ? banded_product<float, Tf32::truncated>(op, p, a, b)
                       : banded_product<float, Tf32::exact>(op, p, a, b);
}

}  // namespace vt::detail
