// Fused attention in bf16 or tf32: scores never leave the chip, and the shift is only indexing.
//
// A block serves one head and works through tiles of 64 tokens, each holding as many whole windows
// as fit, while the next tile loads. A warp owns 16 queries, so a row of scores lies in four
// threads' registers, beside its bias, which is the same for every tile. Backward computes the
// scores again; dk and dv sum over queries, so their factors cross warps through shared memory.
//
// Where two buffers of tf32 do not fit, as on cards with 100 KiB, a single one loads between tiles.
#include <vistape/ops/reduce.h>
#include <vistape/ops/vision/window/token_tile.h>

namespace vt::detail {
namespace {

constexpr int kThreads = 128;
constexpr int kSlots = 64;
template <class T>
constexpr int kScorePitch = kSlots + kPiece<T>;
template <class T, int kHead>
using Tile = TokenTile<T, kHead, kSlots>;

struct Problem : Attention {
  int per_tile, tiles;
};

// A slot of the tile: which of its windows, and where in that.
struct Token {
  int window, y, x;
  __device__ Token(const Problem& p, int slot)
      : window(slot / p.tokens), y(slot % p.tokens / p.grid.window), x(slot % p.grid.window) {}
};

// Where a thread's two slots lie in the map for one tile.
struct Located : Pixels {
  uint32_t penalised;  // A bit for each of the thread's scores.
};

struct Scorer {
  Token queries[2];
  Sums<8> bias;  // In powers of two; minus infinity between different windows.
  uint32_t across_row_seam = 0, across_column_seam = 0;

  __device__ __forceinline__ Scorer(const Problem& p, const float* table)
      : queries{{p, slot_of(0)}, {p, slot_of(2)}} {
    const int side = p.grid.window;
    const int seam = side - p.grid.shift;
#pragma unroll
    for (int e = 0; e < 32; ++e) {
      const Token& query = queries[e % 4 / 2];
      const Token key(p, key_of(e / 4, e % 4));
      const int entry = (query.y - key.y + side - 1) * (2 * side - 1) + query.x - key.x + side - 1;
      bias[e / 4][e % 4] = key.window == query.window
                               ? kLog2E * table[entry * p.heads + block_index() % p.heads]
                               : -INFINITY;
      across_row_seam |= static_cast<uint32_t>((query.y >= seam) != (key.y >= seam)) << e;
      across_column_seam |= static_cast<uint32_t>((query.x >= seam) != (key.x >= seam)) << e;
    }
  }

  __device__ __forceinline__ Located locate(const Problem& p, int tile) const {
    Located at = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      int index = tile * p.per_tile + queries[half].window;
      const bool filled = queries[half].window < p.per_tile && index < p.windows;
      const int column = take_coordinate(index, p.across);
      const int row = take_coordinate(index, p.down);
      at.pixel[half] =
          filled ? (index * p.grid.height + p.grid.unrolled(row, queries[half].y, p.grid.height)) *
                           p.grid.width +
                       p.grid.unrolled(column, queries[half].x, p.grid.width)
                 : -1;
      at.penalised |= ((row == p.down - 1 ? across_row_seam : 0) |
                       (column == p.across - 1 ? across_column_seam : 0)) &
                      0x33333333U << 2 * half;
    }
    return at;
  }

  /// Turns products into probabilities.
  __device__ __forceinline__ void softmax(const Problem& p, const Located& at, Sums<8>& s) const {
#pragma unroll
    for (int e = 0; e < 32; ++e)
      s[e / 4][e % 4] = s[e / 4][e % 4] * (p.scale * kLog2E) + bias[e / 4][e % 4];
    if (at.penalised != 0) {
#pragma unroll
      for (int e = 0; e < 32; ++e)
        s[e / 4][e % 4] -= (at.penalised >> e & 1U) != 0 ? 100 * kLog2E : 0;
    }

#pragma unroll
    for (int half = 0; half < 4; half += 2) {
      float peak = -INFINITY;
      float total = 0;
#pragma unroll
      for (int e = 0; e < 16; ++e) peak = fmaxf(peak, s[e / 2][half + e % 2]);
      peak = quad_max(peak);
#pragma unroll
      for (int e = 0; e < 16; ++e)
        total += s[e / 2][half + e % 2] = fast_exp2(s[e / 2][half + e % 2] - peak);
      const float share = __fdividef(1, quad_sum(total));
#pragma unroll
      for (int e = 0; e < 16; ++e) s[e / 2][half + e % 2] *= share;
    }
  }
};

// Calls visit(located, tiles) for each of the block's tiles, with q, k, v and, if kInputs is 4, dy.
template <class T, int kHead, int kBuffers, int kInputs, class Visit>
__device__ __forceinline__ void for_each_tile(const Problem& p, const Scorer& scorer, const T* qkv,
                                              const T* dy, const Visit& visit) {
  const int channels = p.heads * p.head_size;
  const int head_start = block_index() % p.heads * p.head_size;
  const int step = static_cast<int>(gridDim.x) / p.heads;
  // dy goes first, so that v is last.
  const auto buffer = [](int which, int input) {
    const int place = (which & (kBuffers - 1)) * kInputs + (input + 1) % kInputs;
    return Tile<T, kHead>{dynamic_shared<T>() + place * Tile<T, kHead>::kSize};
  };
  Located coming = {};
  for (int tile = block_index() / p.heads - step, which = 1; tile < p.tiles;
       tile += step, which ^= 1) {
    const Located at = coming;
    const auto tiles = [&](int input) { return buffer(which, input); };
    finish_copies();
    if constexpr (kBuffers == 1) {
      if (tile >= 0) visit(at, tiles);
      __syncthreads();
    }
    if (tile + step < p.tiles) {
      coming = scorer.locate(p, tile + step);
#pragma unroll
      for (int input = 0; input < kInputs; ++input) {
        buffer(which ^ 1, input)
            .request(p, coming, (input < 3 ? qkv + input * channels : dy) + head_start,
                     input < 3 ? 3 * channels : channels);
      }
    }
    if constexpr (kBuffers == 2) {
      if (tile >= 0) visit(at, tiles);
    }
  }
}

template <class T, int kHead, int kBuffers>
__global__ void __launch_bounds__(kThreads, kHead <= 32 ? 4 : 3)
    forward_kernel(const __grid_constant__ Problem p, const T* qkv, const float* table, T* out) {
  const Scorer scorer(p, table);
  for_each_tile<T, kHead, kBuffers, 3>(
      p, scorer, qkv, nullptr, [&](const Located& at, const auto& input) {
        Sums<8> s = {};
        input(0).times_rows_of(input(1), s);
        scorer.softmax(p, at, s);
        Sums<kHead / 8> mixed = {};
        input(2).mix([&](int k) { return Fragments<T>::of_sums(s, k); }, mixed);
        input(0).write(p, at, mixed, 1, out + block_index() % p.heads * p.head_size,
                       p.heads * p.head_size);
      });
}

// Sums the block's gradients of the scores into its own copy of the table's gradient.
__device__ __forceinline__ void write_table_gradient(const Problem& p, const Sums<8>& dbias,
                                                     float* dtables) {
  float* dense = dynamic_shared<float>();
  __syncthreads();
#pragma unroll
  for (int e = 0; e < 32; ++e)
    dense[slot_of(e % 4) * kSlots + key_of(e / 4, e % 4)] = dbias[e / 4][e % 4];
  __syncthreads();
  const int side = p.grid.window;
  const int span = 2 * side - 1;
  for (int entry = thread_index(); entry < span * span; entry += kThreads) {
    const int down = entry / span - side + 1;
    const int across = entry % span - side + 1;
    float total = 0;
    for (int first = 0; first < p.per_tile * p.tokens; first += p.tokens) {
      for (int y = larger(0, down); y < smaller(side, side + down); ++y) {
        for (int x = larger(0, across); x < smaller(side, side + across); ++x)
          total += dense[(first + y * side + x) * (kSlots + 1) - down * side - across];
      }
    }
    dtables[(block_index() / p.heads * span * span + entry) * p.heads + block_index() % p.heads] =
        total;
  }
}

// With a single buffer, the probabilities take the place of v.
template <class T, int kHead, int kBuffers>
constexpr int kScoresStart = (kBuffers == 1 ? 3 : 8) * Tile<T, kHead>::kSize;

template <class T, int kHead, int kBuffers>
__global__ void __launch_bounds__(kThreads, 2)
    backward_kernel(const __grid_constant__ Problem p, const T* qkv, const float* table,
                    const T* dy, T* dqkv, float* dtables) {
  const Scorer scorer(p, table);
  const int channels = p.heads * p.head_size;
  dqkv += block_index() % p.heads * p.head_size;
  T* probabilities = dynamic_shared<T>() + kScoresStart<T, kHead, kBuffers>;
  T* dscores = probabilities + kSlots * kScorePitch<T>;
  Sums<8> dbias = {};

  for_each_tile<T, kHead, kBuffers, 4>(
      p, scorer, qkv, dy, [&](const Located& at, const auto& input) {
        Sums<8> s = {};
        Sums<8> ds = {};
        input(0).times_rows_of(input(1), s);
        input(3).times_rows_of(input(2), ds);
        scorer.softmax(p, at, s);
        float dot[2] = {};
#pragma unroll
        for (int e = 0; e < 32; ++e) dot[e % 4 / 2] += s[e / 4][e % 4] * ds[e / 4][e % 4];
        for (float& total : dot) total = quad_sum(total);
#pragma unroll
        for (int e = 0; e < 32; ++e)
          dbias[e / 4][e % 4] += ds[e / 4][e % 4] =
              s[e / 4][e % 4] * (ds[e / 4][e % 4] - dot[e % 4 / 2]);
        if constexpr (kBuffers == 1) __syncthreads();
#pragma unroll
        for (int e = 0; e < 32; e += 2) {
          const int place = slot_of(e % 4) * kScorePitch<T> + key_of(e / 4, 0);
          Fragments<T>::store_pair(probabilities + place, s[e / 4][e % 4], s[e / 4][e % 4 + 1]);
          Fragments<T>::store_pair(dscores + place, ds[e / 4][e % 4], ds[e / 4][e % 4 + 1]);
        }

        Sums<kHead / 8> gradients[3] = {};
        input(1).mix([&](int k) { return Fragments<T>::of_sums(ds, k); }, gradients[0]);
        __syncthreads();
        const auto transposed = [](const T* matrix) {
          return [matrix](int k) {
            return Fragments<T>::columns(
                matrix + Fragments<T>::kDepth * k * kScorePitch<T> + warp_row(), kScorePitch<T>);
          };
        };
        input(0).mix(transposed(dscores), gradients[1]);
        input(3).mix(transposed(probabilities), gradients[2]);
    // Past the barrier nothing reads k, so its tile stages all three.
#pragma unroll
        for (int i = 0; i < 3; ++i)
          input(1).write(p, at, gradients[i], i < 2 ? p.scale : 1, dqkv + i * channels,
                         3 * channels);
      });
  write_table_gradient(p, dbias, dtables);
}

Problem problem_of(const WindowGrid& grid, const Tensor& qkv, int64_t heads, double scale) {
  const Attention p = Attention::of(grid, qkv, heads, scale);
  return {p, kSlots / p.tokens, static_cast<int>(ceil_div(p.windows, kSlots / p.tokens))};
}

// As many blocks as run at once, so that each sets up its bias only once.
template <class Kernel>
KernelShape shape_for(const Problem& p, Device device, Kernel kernel, int64_t bytes) {
  const int64_t resident = resident_blocks(device, kernel, kThreads, bytes);
  return {clamped<int64_t>(resident / p.heads, 1, p.tiles) * p.heads, kThreads, bytes};
}

template <class T, int kHead, int kBuffers>
constexpr int64_t kBackwardBytes = sizeof(T) *
                                   (kScoresStart<T, kHead, kBuffers> + 2 * kSlots * kScorePitch<T>);

// Calls body<T, kHead, kBuffers>(), unless no form of the kernels fits the card.
template <class Body>
void dispatch_form(const Tensor& qkv, int64_t heads, const Body& body) {
  const int64_t size = qkv.size(3) / 3 / heads;
  const int64_t limit = shared_bytes_limit(qkv.device());
  const auto with_head = [&]<class T, int kHead>() {
    if (kBackwardBytes<T, kHead, 2> <= limit) return body.template operator()<T, kHead, 2>();
    if constexpr (std::is_same_v<T, float>) {
      if (kBackwardBytes<T, kHead, 1> <= limit) body.template operator()<T, kHead, 1>();
    }
  };
  dispatch_tuned(qkv.dtype(), [&]<class T>() {
    if (size <= 32) return with_head.template operator()<T, 32>();
    size <= 48 ? with_head.template operator()<T, 48>() : with_head.template operator()<T, 64>();
  });
}

Tensor attend(const WindowGrid& grid, double scale, const Tensor& qkv, const Tensor& table) {
  const Problem p = problem_of(grid, qkv, table.size(1), scale);
  Tensor out = empty(qkv.shape().with(3, qkv.size(3) / 3), qkv.options());
  dispatch_form(qkv, p.heads, [&]<class T, int kHead, int kBuffers>() {
    const auto kernel = forward_kernel<T, kHead, kBuffers>;
    launch_kernel(
        "window_attention.forward", qkv.device(), kernel,
        shape_for(p, qkv.device(), kernel, sizeof(T) * 3 * kBuffers * Tile<T, kHead>::kSize), p,
        qkv.data<T>(), table.data<float>(), out.mutable_data<T>());
  });
  return out;
}

// Of qkv and of the table.
std::pair<Tensor, Tensor> gradients_of(const WindowGrid& grid, double scale, const Tensor& qkv,
                                       const Tensor& table, const Tensor& dy) {
  const Problem p = problem_of(grid, qkv, table.size(1), scale);
  const Tensor dqkv = empty(qkv.shape(), qkv.options());
  Tensor dtables;
  dispatch_form(qkv, p.heads, [&]<class T, int kHead, int kBuffers>() {
    const auto kernel = backward_kernel<T, kHead, kBuffers>;
    const KernelShape shape =
        shape_for(p, qkv.device(), kernel, kBackwardBytes<T, kHead, kBuffers>);
    dtables = empty(Shape(shape.blocks / p.heads).followed_by(table.shape()), table.options());
    launch_kernel("window_attention.backward", qkv.device(), kernel, shape, p, qkv.data<T>(),
                  table.data<float>(), dy.data<T>(), dqkv.mutable_data<T>(),
                  dtables.mutable_data<float>());
  });
  return {dqkv, sum(dtables, 0)};
}

}  // namespace

bool attention_cuda_handles(const WindowGrid& grid, const Tensor& qkv, int64_t heads) {
  const bool is_small =
      qkv.size(3) <= 3 * heads * 64 && qkv.shape().sub(0, 3).numel() < 1 << 30 && heads <= 1024;
  if (!is_small || !may_tune(qkv) || (qkv.dtype() == DType::f32 && !allows_tf32()) ||
      !has_mma(qkv.device()))
    return false;
  if (grid.window * grid.window > kSlots) return streamed_attention_fits(grid, qkv, heads);
  bool fits = false;
  dispatch_form(qkv, heads, [&]<class T, int kHead, int kBuffers>() { fits = true; });
  return fits;
}

Tensor attention_cuda(const WindowGrid& grid, double scale, const Tensor& qkv,
                      const Tensor& table) {
  if (grid.window * grid.window > kSlots) return streamed_attention(grid, scale, qkv, table);
  return record("window_attention", {qkv, table}, attend(grid, scale, qkv, table),
                [=](const Tensor& dy, Gradients& grads) {
                  const auto [dqkv, dtable] = gradients_of(grid, scale, qkv, table, dy);
                  grads.add(0, dqkv);
                  grads.add(1, dtable);
                });
}

}  // namespace vt::detail
