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

namespace vt::detail {
namespace large_windows {
namespace {

constexpr int kSlots = 48;  // Leaves fewer slots empty than 64 does, over windows of 9 to 16.
constexpr int kThreads = 2 * kSlots;
constexpr int kScores = kSlots / 2;  // To a thread.
constexpr int kLargestWindow = 32;
using Scores = Sums<kSlots / 8>;

struct Problem : Attention {
  int parts;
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
  float* const row_values = reinterpret_cast<float*>(tile(kTiles).data);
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
  __device__ __forceinline__ void for_each_window(const Visit& visit) const {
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

  __device__ __forceinline__ Pixels locate(const Window& w, int part) const {
    Pixels at;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Token token = tokens[part * kSlots + slot_of(2 * half)];
      const int y = w.sample * p.grid.height + p.grid.unrolled(w.row, token.y, p.grid.height);
      at.pixel[half] = (token.flags & Token::kEmpty) != 0
                           ? -1
                           : y * p.grid.width + p.grid.unrolled(w.column, token.x, p.grid.width);
    }
    return at;
  }

  /// `input` counts q, k and v.
  __device__ __forceinline__ void request(Tile to, const Pixels& at, const T* qkv,
                                          int input) const {
    to.request(p, at, qkv + input * channels + head * p.head_size, 3 * channels);
  }
  __device__ __forceinline__ void request(Tile to, const Pixels& at, const T* map) const {
    to.request(p, at, map + head * p.head_size, channels);
  }

  /// The scores of the warp's tokens with a streamed part, in powers of two.
  template <bool kOwnsQueries>
  __device__ __forceinline__ void score(const Window& w, int part, Tile owned, Tile streamed,
                                        Scores& s) const {
    owned.times_rows_of(streamed, s);
    const Token mine[2] = {tokens[own * kSlots + slot_of(0)], tokens[own * kSlots + slot_of(2)]};
    const Token* others = tokens + part * kSlots;
    const float* middle = bias + span * span / 2;
#pragma unroll
    for (int e = 0; e < kScores; ++e) {
      const int apart = mine[e % 4 / 2].entry - others[key_of(e / 4, e % 4)].entry;
      s[e / 4][e % 4] =
          fmaf(s[e / 4][e % 4], p.scale * kLog2E, middle[kOwnsQueries ? apart : -apart]);
    }
    if (w.seams == 0 && (part + 1) * kSlots <= p.tokens) return;
#pragma unroll
    for (int e = 0; e < kScores; ++e) {
      const int flags = others[key_of(e / 4, e % 4)].flags;
      if (((flags ^ mine[e % 4 / 2].flags) & w.seams) != 0) s[e / 4][e % 4] -= 100 * kLog2E;
      if ((flags & Token::kEmpty) != 0) s[e / 4][e % 4] = -INFINITY;
    }
  }
};

template <class Tile>
__device__ __forceinline__ void add_mix(const Scores& weights, Tile tile,
                                        typename Tile::Result& sums) {
  tile.mix([&](int k) { return Tile::Parts::of_sums(weights, k); }, sums);
}

template <class T, int kHead>
__global__ void __launch_bounds__(kThreads, kHead <= 32 ? 6 : 4)
    forward_kernel(const __grid_constant__ Problem p, const T* qkv, const float* table, T* out,
                   float* log_totals) {
  const Stream<T, kHead, 3> stream(p, table);
  const auto q = stream.tile(0), k = stream.tile(1), v = stream.tile(2);
  stream.for_each_window([&](const Window& w) {
    const Pixels mine = stream.locate(w, stream.own);
    stream.request(q, mine, qkv, 0);
    Sums<kHead / 8> mixed = {};
    float peak[2] = {-FLT_MAX, -FLT_MAX}, total[2] = {};
    for (int part = 0; part < p.parts; ++part) {
      const Pixels others = stream.locate(w, part);
      __syncthreads();
      stream.request(k, others, qkv, 1);
      stream.request(v, others, qkv, 2);
      finish_copies();
      Scores s = {};
      stream.template score<true>(w, part, q, k, s);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        float most = peak[half];
#pragma unroll
        for (int e = 0; e < kScores / 2; ++e) most = fmaxf(most, s[e / 2][2 * half + e % 2]);
        most = quad_max(most);
        const float decay = fast_exp2(peak[half] - most);
        peak[half] = most;
        total[half] *= decay;
#pragma unroll
        for (int e = 0; e < kHead / 4; ++e) mixed[e / 2][2 * half + e % 2] *= decay;
#pragma unroll
        for (int e = 0; e < kScores / 2; ++e)
          total[half] += s[e / 2][2 * half + e % 2] = fast_exp2(s[e / 2][2 * half + e % 2] - most);
      }
      add_mix(s, v, mixed);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float sum = quad_sum(total[half]);
      const float share = __fdividef(1, sum);
#pragma unroll
      for (int e = 0; e < kHead / 4; ++e) mixed[e / 2][2 * half + e % 2] *= share;
      if (thread_index() % 4 == 0)
        log_totals[w.rows + stream.own * kSlots + slot_of(2 * half)] = peak[half] + __log2f(sum);
    }
    q.write(p, mine, mixed, 1, out + stream.head * p.head_size, stream.channels);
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
    const float log_total[2] = {t.log_totals[row], t.log_totals[row + 8]};
    finish_copies();
    float dot[2] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int c = 0; c < kHead; c += 4 * kPiece<T>) {
        const int i = slot_of(2 * half) * dy.kPitch + c + thread_index() % 4 * kPiece<T>;
        dot[half] += load<kPiece<T>>(dy.data + i).dot(load<kPiece<T>>(v.data + i));
      }
      dot[half] = quad_sum(dot[half]);
      if (thread_index() % 4 == 0) t.dots[row + 8 * half] = dot[half];
    }
    Sums<kHead / 8> dq = {};
    for (int part = 0; part < p.parts; ++part) {
      const Pixels others = stream.locate(w, part);
      __syncthreads();
      stream.request(k, others, t.qkv, 1);
      stream.request(v, others, t.qkv, 2);
      finish_copies();
      Scores s = {}, ds = {};
      stream.template score<true>(w, part, q, k, s);
      dy.times_rows_of(v, ds);
#pragma unroll
      for (int e = 0; e < kScores; ++e) {
        ds[e / 4][e % 4] =
            fast_exp2(s[e / 4][e % 4] - log_total[e % 4 / 2]) * (ds[e / 4][e % 4] - dot[e % 4 / 2]);
      }
      add_mix(ds, k, dq);
      if (t.dscores == nullptr) continue;
      // Each element has one writer: the atomic only saves waiting for the old value.
      float* sums = t.dscores + (int64_t{block_index()} * p.parts + part) * kSlots * kSlots;
#pragma unroll
      for (int e = 0; e < kScores; ++e)
        atomicAdd(sums + e * kThreads + thread_index(), ds[e / 4][e % 4]);
    }
    q.write(p, mine, dq, p.scale, t.dqkv + stream.head * p.head_size, 3 * stream.channels);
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
    Sums<kHead / 8> dk = {}, dv = {};
    for (int part = 0; part < p.parts; ++part) {
      const Pixels others = stream.locate(w, part);
      __syncthreads();
      stream.request(q, others, t.qkv, 0);
      stream.request(dy, others, t.dy);
      stream.row_values[thread_index()] =
          (thread_index() < kSlots ? t.log_totals
                                   : t.dots)[w.rows + part * kSlots + thread_index() % kSlots];
      finish_copies();
      Scores s = {}, ds = {};
      stream.template score<false>(w, part, k, q, s);
      v.times_rows_of(dy, ds);
#pragma unroll
      for (int n = 0; n < kSlots / 8; ++n) {
        const auto log_total = load<2>(stream.row_values + key_of(n, 0));
        const auto dot = load<2>(stream.row_values + kSlots + key_of(n, 0));
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          s[n][i] = fast_exp2(s[n][i] - log_total[i % 2]);
          ds[n][i] = s[n][i] * (ds[n][i] - dot[i % 2]);
        }
      }
      add_mix(s, dy, dv);
      add_mix(ds, q, dk);
    }
    T* first = t.dqkv + stream.head * p.head_size;
    k.write(p, mine, dk, p.scale, first + stream.channels, 3 * stream.channels);
    v.write(p, mine, dv, 1, first + 2 * stream.channels, 3 * stream.channels);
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

Problem problem_of(const WindowGrid& grid, const Tensor& qkv, int64_t heads, double scale) {
  const Attention p = Attention::of(grid, qkv, heads, scale);
  return {p, static_cast<int>(ceil_div(p.tokens, kSlots))};
}

// As many blocks as run at once, so that each sets up its table only once.
template <class Kernel>
KernelShape shape_for(const Problem& p, Device device, Kernel kernel, int64_t bytes) {
  const int64_t team = int64_t{p.heads} * p.parts;
  const int64_t resident = resident_blocks(device, kernel, kThreads, bytes);
  return {clamped<int64_t>(resident / team, 1, p.windows) * team, kThreads, bytes};
}

template <class Body>
void dispatch_form(const Problem& p, DType dtype, const Body& body) {
  dispatch_tuned(dtype, [&]<class T>() {
    p.head_size <= 32 ? body.template operator()<T, 32>() : body.template operator()<T, 64>();
  });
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
                              dscores.defined() ? dscores.mutable_data<float>() : nullptr};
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
}  // namespace large_windows

bool streamed_attention_fits(const WindowGrid& grid, const Tensor& qkv, int64_t heads) {
  if (grid.window > large_windows::kLargestWindow) return false;
  const auto p = large_windows::problem_of(grid, qkv, heads, 1);
  int64_t bytes = 0;
  large_windows::dispatch_form(p, qkv.dtype(), [&]<class T, int kHead>() {
    bytes = large_windows::Stream<T, kHead, 4>::bytes(p);
  });
  return bytes <= shared_bytes_limit(qkv.device());
}

Tensor streamed_attention(const WindowGrid& grid, double scale, const Tensor& qkv,
                          const Tensor& table) {
  const auto p = large_windows::problem_of(grid, qkv, table.size(1), scale);
  const Tensor out = empty(qkv.shape().with(3, qkv.size(3) / 3), qkv.options());
  const Tensor log_totals =
      empty({p.windows, p.heads, p.parts, large_windows::kSlots}, table.options());
  Backward backward;
  large_windows::dispatch_form(p, qkv.dtype(), [&]<class T, int kHead>() {
    const auto kernel = large_windows::forward_kernel<T, kHead>;
    launch_kernel("window_attention.streamed", qkv.device(), kernel,
                  large_windows::shape_for(p, qkv.device(), kernel,
                                           large_windows::Stream<T, kHead, 3>::bytes(p)),
                  p, qkv.data<T>(), table.data<float>(), out.mutable_data<T>(),
                  log_totals.mutable_data<float>());
    backward = [=](const Tensor& dy, Gradients& grads) {
      large_windows::differentiate<T, kHead>(p, qkv, table, out, log_totals, dy, grads);
    };
  });
  return record("window_attention", {qkv, table}, out, backward);
}

}  // namespace vt::detail
