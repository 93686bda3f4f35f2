// Fused attention in windows too large for a row of scores to stay in registers.
//
// A window is cut into parts of 48 tokens. A block owns one part for one head, in window after
// window, and streams all the parts past it. Forward keeps a running softmax and saves the log of
// each row's total. Backward runs twice, owning queries for dq and then keys for dk and dv, so no
// sum crosses warps and the order of all of them is fixed. Blocks are small, and many share a
// multiprocessor: one computes while another loads.
#include <cfloat>

#include <vistape/ops/reduce.h>
#include <vistape/ops/vision/window/token_tile.h>

namespace vt::detail::large_windows {
namespace {

constexpr int kSlots = 48;  // Leaves fewer slots empty than 64 does, over windows of 9 to 16.
constexpr int kThreads = 2 * kSlots;
constexpr int kScores = kSlots / 2;  // To a thread.
constexpr int kLargestWindow = 32;
using Scores = Sums<kSlots>;

struct Problem : Attention {
  int parts = static_cast<int>(ceil_div(tokens, kSlots));
};

struct alignas(8) Token {
  enum : uint8_t { kWrapsAcross = 1, kWrapsDown = 2, kEmpty = 4 };
  int entry;  // The difference of two is their place in the bias table, from its middle.
  uint8_t y, x;
  uint16_t flags;
};

struct Window {
  int sample, row, column;
  int seams;     // The flags in which two tokens must agree.
  int64_t rows;  // Where its values start in a tensor with one for each window, head and slot.
};

// Shared memory holds kTiles tiles, two values for each streamed slot, the tokens and the table.
template <class T, int kHead, int kTiles>
struct Stream {
  using Tile = TokenTile<T, kHead, kSlots>;
  const Problem& p;
  const int head = block_index() % p.heads;
  const int own = block_index() / p.heads % p.parts;
  const int channels = p.heads * p.head_size;
  const int span = 2 * p.grid.window - 1;
  float* const row_values = reinterpret_cast<float*>(tile(kTiles).tokens.data);
  Token* const tokens = reinterpret_cast<Token*>(row_values + 2 * kSlots);
  float* const bias = reinterpret_cast<float*>(tokens + p.parts * kSlots);

  static int64_t bytes(const Problem& p) {
    const int64_t span = 2 * p.grid.window - 1;
    return sizeof(T) * kTiles * Tile::kSize + sizeof(Token) * p.parts * kSlots +
           sizeof(float) * (2 * kSlots + span * span);
  }

  __device__ Stream(const Problem& given, const float* table) : p(given) {
    const int seam = p.grid.window - p.grid.shift;
    for (int i = thread_index(); i < p.parts * kSlots; i += kThreads) {
      const int y = i / p.grid.window % p.grid.window, x = i % p.grid.window;
      tokens[i] = {y * span + x, static_cast<uint8_t>(y), static_cast<uint8_t>(x),
                   static_cast<uint16_t>((x >= seam ? Token::kWrapsAcross : 0) |
                                         (y >= seam ? Token::kWrapsDown : 0) |
                                         (i >= p.tokens ? Token::kEmpty : 0))};
    }
    for (int i = thread_index(); i < span * span; i += kThreads)
      bias[i] = kLog2E * table[i * p.heads + head];
    __syncthreads();
  }

  __device__ static Tile tile(int index) { return {dynamic_shared<T>() + index * Tile::kSize}; }

  template <class Visit>
  VT_DEVICE void for_each_window(const Visit& visit) const {
    const int team = p.heads * p.parts;
    for (int i = block_index() / team; i < p.windows; i += static_cast<int>(gridDim.x) / team) {
      Window w;
      w.sample = i;
      w.column = take_coordinate(w.sample, p.across);
      w.row = take_coordinate(w.sample, p.down);
      w.seams = p.grid.shift == 0 ? 0
                                  : (w.column == p.across - 1 ? Token::kWrapsAcross : 0) |
                                        (w.row == p.down - 1 ? Token::kWrapsDown : 0);
      w.rows = (int64_t{i} * p.heads + head) * p.parts * kSlots;
      visit(w);
    }
  }

  VT_DEVICE Pixels locate(const Window& w, int part) const {
    Pixels at;
    VT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Token token = tokens[part * kSlots + slot_of(half)];
      const int y = w.sample * p.grid.height + p.grid.unrolled(w.row, token.y, p.grid.height);
      at.pixel[half] = (token.flags & Token::kEmpty) != 0
                           ? -1
                           : y * p.grid.width + p.grid.unrolled(w.column, token.x, p.grid.width);
    }
    return at;
  }

  /// `input` counts q, k and v.
  VT_DEVICE void request(Tile to, const Pixels& at, const T* qkv, int input) const {
    to.request(p, at, qkv + input * channels + head * p.head_size, 3 * channels);
  }
  VT_DEVICE void request(Tile to, const Pixels& at, const T* map) const {
    to.request(p, at, map + head * p.head_size, channels);
  }

  /// The scores of the warp's tokens with a streamed part, in powers of two.
  template <bool kOwnsQueries>
  VT_DEVICE Scores score(const Window& w, int part, Tile owned, Tile streamed) const {
    const Scores products = owned.times_rows_of(streamed);
    const Token mine[2] = {tokens[own * kSlots + slot_of(0)], tokens[own * kSlots + slot_of(1)]};
    const Token* others = tokens + part * kSlots;
    const float* middle = bias + span * span / 2;
    const Scores s = Scores::of([&](int e) {
      const int apart = mine[Scores::half(e)].entry - others[Scores::column(e)].entry;
      return fmaf(products[e], p.scale * kLog2E, middle[kOwnsQueries ? apart : -apart]);
    });
    if (w.seams == 0 && (part + 1) * kSlots <= p.tokens) return s;
    return Scores::of([&](int e) {
      const int flags = others[Scores::column(e)].flags;
      const bool is_split = ((flags ^ mine[Scores::half(e)].flags) & w.seams) != 0;
      return (flags & Token::kEmpty) != 0 ? -INFINITY : is_split ? s[e] - 100 * kLog2E : s[e];
    });
  }
};

template <class T, int kHead>
__global__ void __launch_bounds__(kThreads, kHead <= 32 ? 6 : 4)
    forward_kernel(const __grid_constant__ Problem p, const T* qkv, const float* table, T* out,
                   float* log_totals) {
  const Stream<T, kHead, 3> stream(p, table);
  const auto q = stream.tile(0), k = stream.tile(1), v = stream.tile(2);
  stream.for_each_window([&](const Window& w) {
    const Pixels mine = stream.locate(w, stream.own);
    stream.request(q, mine, qkv, 0);
    Sums<kHead> mixed;
    PerRow peak = {-FLT_MAX, -FLT_MAX}, total = {};
    for (int part = 0; part < p.parts; ++part) {
      const Pixels others = stream.locate(w, part);
      __syncthreads();
      stream.request(k, others, qkv, 1);
      stream.request(v, others, qkv, 2);
      finish_copies();
      Scores s = stream.template score<true>(w, part, q, k);
      const PerRow most = across_row<Larger>(s.row_parts<Larger>(peak));
      const PerRow decay = {fast_exp2(peak[0] - most[0]), fast_exp2(peak[1] - most[1])};
      peak = most;
      s = (s - most).exp2();
      total = s.row_parts(total * decay);
      mixed = v.mixed_by(s, mixed * decay);
    }
    total = across_row(total);
    for (int half = 0; half < 2 && thread_index() % 4 == 0; ++half)
      log_totals[w.rows + stream.own * kSlots + slot_of(half)] = peak[half] + __log2f(total[half]);
    q.write(p, mine, mixed * reciprocal(total), out + stream.head * p.head_size, stream.channels);
  });
}

template <class T>
struct Tensors {
  const T *qkv, *out, *dy;
  const float *table, *log_totals;
  float* dots;  // Of each row of dy and the result.
  T* dqkv;
  float* dscores;  // Each block's sums over its windows, as its threads hold them. May be null.
};

template <class T, int kHead>
__global__ void __launch_bounds__(kThreads, kHead <= 32 ? 5 : 3)
    queries_kernel(const __grid_constant__ Problem p, const Tensors<T> t) {
  const Stream<T, kHead, 4> stream(p, t.table);
  const auto q = stream.tile(0), k = stream.tile(1), v = stream.tile(2), dy = stream.tile(3);
  stream.for_each_window([&](const Window& w) {
    const Pixels mine = stream.locate(w, stream.own);
    __syncthreads();
    stream.request(q, mine, t.qkv, 0);
    stream.request(dy, mine, t.dy);
    stream.request(v, mine, t.out);
    const int64_t row = w.rows + stream.own * kSlots + slot_of(0);
    const PerRow log_total = {t.log_totals[row], t.log_totals[row + 8]};
    finish_copies();
    PerRow dot = {};
    VT_UNROLL
    for (int i = 0; i < kHead / kPiece<T> / 2; ++i) {
      const int slot = slot_of(i % 2), c = (i / 2 * 4 + lane_index() % 4) * kPiece<T>;
      dot[i % 2] += load<kPiece<T>>(dy.tokens.at(slot, c).data)
                        .dot(load<kPiece<T>>(v.tokens.at(slot, c).data));
    }
    dot = across_row(dot);
    for (int half = 0; half < 2 && thread_index() % 4 == 0; ++half)
      t.dots[row + 8 * half] = dot[half];
    Sums<kHead> dq;
    for (int part = 0; part < p.parts; ++part) {
      const Pixels others = stream.locate(w, part);
      __syncthreads();
      stream.request(k, others, t.qkv, 1);
      stream.request(v, others, t.qkv, 2);
      finish_copies();
      const Scores s = stream.template score<true>(w, part, q, k);
      const Scores ds = (dy.times_rows_of(v) - dot) * (s - log_total).exp2();
      dq = k.mixed_by(ds, dq);
      if (t.dscores == nullptr) continue;
      // Each element has one writer: the atomic only saves waiting for the old value.
      float* sums = t.dscores + (int64_t{block_index()} * p.parts + part) * kSlots * kSlots;
      VT_UNROLL
      for (int e = 0; e < kScores; ++e) atomicAdd(sums + e * kThreads + thread_index(), ds[e]);
    }
    q.write(p, mine, dq * p.scale, t.dqkv + stream.head * p.head_size, 3 * stream.channels);
  });
}

// Its scores are transposed: a row is a key.
template <class T, int kHead>
__global__ void __launch_bounds__(kThreads, kHead <= 32 ? 5 : 3)
    keys_kernel(const __grid_constant__ Problem p, const Tensors<T> t) {
  const Stream<T, kHead, 4> stream(p, t.table);
  const auto q = stream.tile(0), k = stream.tile(1), v = stream.tile(2), dy = stream.tile(3);
  stream.for_each_window([&](const Window& w) {
    const Pixels mine = stream.locate(w, stream.own);
    stream.request(k, mine, t.qkv, 1);
    stream.request(v, mine, t.qkv, 2);
    Sums<kHead> dk, dv;
    for (int part = 0; part < p.parts; ++part) {
      const Pixels others = stream.locate(w, part);
      __syncthreads();
      stream.request(q, others, t.qkv, 0);
      stream.request(dy, others, t.dy);
      stream.row_values[thread_index()] =
          (thread_index() < kSlots ? t.log_totals
                                   : t.dots)[w.rows + part * kSlots + thread_index() % kSlots];
      finish_copies();
      Scores s = stream.template score<false>(w, part, k, q), ds = v.times_rows_of(dy);
      const auto by_query = [](const float* values) {
        return Scores::of([&](int e) { return load<2>(values + Scores::column(e & ~1))[e % 2]; });
      };
      s = (s - by_query(stream.row_values)).exp2();
      ds = s * (ds - by_query(stream.row_values + kSlots));
      dv = dy.mixed_by(s, dv);
      dk = q.mixed_by(ds, dk);
    }
    T* first = t.dqkv + stream.head * p.head_size;
    k.write(p, mine, dk * p.scale, first + stream.channels, 3 * stream.channels);
    v.write(p, mine, dv, first + 2 * stream.channels, 3 * stream.channels);
  });
}

// Elements count (query row, entry, head). Each sums the pairs of tokens that use its entry.
struct TableGradient {
  Problem p;
  const float* dscores;
  float* dtables;

  VT_HD void operator()(int64_t index) const {
    const int i = static_cast<int>(index), side = p.grid.window, span = 2 * side - 1;
    const int head = i % p.heads, across = i / p.heads % span - side + 1;
    const int down = i / p.heads / span % span - side + 1, y = i / p.heads / span / span;
    float total = 0;
    const int end = y >= down && y - down < side ? smaller(side, side + across) : 0;
    for (int x = larger(0, across); x < end; ++x) {
      const int query = y * side + x, key = query - down * side - across;
      const int row = query % kSlots, column = key % kSlots;
      const int e = column / 8 * 4 + row % 16 / 8 * 2 + column % 2;
      const int thread = row / 16 * 32 + row % 8 * 4 + column % 8 / 2;
      const int64_t pair = (query / kSlots * p.heads + head) * p.parts + key / kSlots;
      total += dscores[pair * kSlots * kSlots + e * kThreads + thread];
    }
    dtables[index] = total;
  }
};

KernelShape shape_for(const Problem& p, Device device, auto kernel, int64_t bytes) {
  return p.in_teams(device, kernel, {int64_t{p.heads} * p.parts, kThreads, bytes}, p.windows);
}

template <class T, int kHead>
void differentiate(const Problem& p, const Tensor& qkv, const Tensor& table, const Tensor& out,
                   const Tensor& log_totals, const Tensor& dy, Gradients& grads) {
  const Device device = qkv.device();
  const int64_t bytes = Stream<T, kHead, 4>::bytes(p);
  const KernelShape shape = shape_for(p, device, queries_kernel<T, kHead>, bytes);
  const int64_t team = int64_t{p.heads} * p.parts;
  const Tensor dscores =
      grads.needed(1)
          ? zeros({shape.blocks / team, team * p.parts * kSlots * kSlots}, table.options())
          : Tensor();
  const Tensor dots = empty(log_totals.shape(), log_totals.options());
  const Tensor dqkv = empty(qkv.shape(), qkv.options());
  const Tensors<T> tensors = {qkv.data<T>(),
                              out.data<T>(),
                              dy.data<T>(),
                              table.data<float>(),
                              log_totals.data<float>(),
                              dots.mutable_data<float>(),
                              dqkv.mutable_data<T>(),
                              mutable_data_or_null<float>(dscores)};
  launch_kernel("window_attention.queries", device, queries_kernel<T, kHead>, shape, p, tensors);
  launch_kernel("window_attention.keys", device, keys_kernel<T, kHead>,
                shape_for(p, device, keys_kernel<T, kHead>, bytes), p, tensors);
  grads.add(0, dqkv);
  if (!dscores.defined()) return;
  const Tensor summed = sum(dscores, 0);
  const Tensor dtables = empty(Shape(p.grid.window).followed_by(table.shape()), table.options());
  launch(device, dtables.numel(),
         TableGradient{p, summed.data<float>(), dtables.mutable_data<float>()});
  grads.add(1, sum(dtables, 0));
}

}  // namespace

Tensor attend(const WindowGrid& grid, double scale, const Tensor& qkv, const Tensor& table) {
  if (grid.window > kLargestWindow) return {};
  const Problem p{Attention::of(grid, qkv, table.size(1), scale)};
  Tensor result;
  const auto run = [&]<class T, int kHead>() {
    if (Stream<T, kHead, 4>::bytes(p) > shared_bytes_limit(qkv.device())) return;
    const Tensor out = empty(qkv.shape().with(3, qkv.size(3) / 3), qkv.options());
    const Tensor log_totals = empty({p.windows, p.heads, p.parts, kSlots}, table.options());
    const auto kernel = forward_kernel<T, kHead>;
    launch_kernel("window_attention.streamed", qkv.device(), kernel,
                  shape_for(p, qkv.device(), kernel, Stream<T, kHead, 3>::bytes(p)), p,
                  qkv.data<T>(), table.data<float>(), out.mutable_data<T>(),
                  log_totals.mutable_data<float>());
    result = record("window_attention", {qkv, table}, out, [=](const Tensor& dy, Gradients& grads) {
      differentiate<T, kHead>(p, qkv, table, out, log_totals, dy, grads);
    });
  };
  dispatch_tuned(qkv.dtype(), [&]<class T>() {
    p.head_size <= 32 ? run.template operator()<T, 32>() : run.template operator()<T, 64>();
  });
  return result;
}

}  // namespace vt::detail::large_windows
