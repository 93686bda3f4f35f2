#pragma once

#include <vistape/ops/vision/sga/segments.h>

// One step of a path or of its gradient, for a block. Each takes one barrier, at which the runs of
// a column trade their ends and their parts of a maximum or sum.
namespace vt::detail::scans {

/// The largest value of the pixel before, and its disparity.
inline constexpr int kPeakPlanes = 2;

using Weights = Pack<float, 8>;
/// The pixel before, with a neighbour at each end of the run, and x for what does not exist.
using Neighbours = float[kRun + 2];

/// What the threads of a column have in common at each step of a side's segment.
template <class T>
struct Guidance {
  Staged<T, kSgaWeights> weights;
  Staged<float, kPeakPlanes> peaks;
};

/// Steps take turns with the two halves of each array.
struct Exchange {
  using Cells = float[32 * kMostWarps];
  Cells lowest[2], highest[2];
  Cells parts[2][kSgaWeights];
};

template <class T>
struct BlockMemory {
  Exchange exchange;
  Guidance<T> guidance[2][2];  // Buffer and side.
};

struct Larger {
  static constexpr float kNeutral = -INFINITY;
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};
struct Plus {
  static constexpr float kNeutral = 0;
  __device__ float operator()(float a, float b) const { return a + b; }
};

/// `Combine` is Larger for paths and Plus for gradients.
template <class T, class Combine>
struct Scanner : Walk {
  BlockMemory<T>& shared = *dynamic_shared<BlockMemory<T>>();

  __device__ explicit Scanner(const AxisPlan& given) : Walk(given) {
    for (int i = 0; i < 2 * kSgaWeights; ++i) {
      for (int warp = warp_index(); warp < kMostWarps; warp += block_warps())
        shared.exchange.parts[i % 2][i / 2][warp * 32 + lane_index()] = Combine::kNeutral;
    }
  }

  template <class WarpMemory>
  __device__ __forceinline__ WarpMemory& warp_memory() const {
    return reinterpret_cast<WarpMemory*>(&shared + 1)[warp_index()];
  }

  /// `peaks` may be null.
  __device__ __forceinline__ void request_guidance(int side, const T* guide, const float* peaks,
                                                   int segment, int buffer) const {
    Guidance<T>& to = shared.guidance[buffer][side];
    if (warp_index() == smaller(side, block_warps() - 1))
      request<false>(to.weights, guide, kSgaWeights, segment);
    if (peaks != nullptr && warp_index() == larger(block_warps() - 1 - side, 0))
      request<false>(to.peaks, peaks, kPeakPlanes, segment);
  }

  __device__ __forceinline__ bool starts(int side, int step) const {
    return step == (side == 0 ? 0 : steps - 1);
  }
  /// Whether the thread stores what its warp has combined for a column.
  __device__ __forceinline__ bool reports(int step) const {
    return mine.exists && step < steps && lane_index() < plan.columns;
  }

  // Where a path starts, x stands in for every neighbour, so all the weight is on x.
  __device__ __forceinline__ Weights weights(int buffer, int side, int segment, int i) const {
    Weights w = {};
#pragma unroll
    for (int k = 0; k < kSgaWeights; ++k) w[k] = shared.guidance[buffer][side].weights.at(k, i);
    if (starts(side, segment * kSteps + i)) w = {w[0] + w[1] + w[2] + w[3] + w[4]};
    return w;
  }

  /// Over the runs of the thread's column.
  __device__ __forceinline__ float combined(const Exchange::Cells& cells) const {
    float values[kMostWarps];
#pragma unroll
    for (int i = 0; i < kMostWarps; ++i) values[i] = cells[32 * i + lane_index()];
      // A tree: each result goes where a later pair will find it.
#pragma unroll
    for (int i = 0; i < kMostWarps - 1; ++i)
      values[i] = Combine()(values[2 * i % kMostWarps], values[(2 * i + 1) % kMostWarps]);
    float total = values[kMostWarps - 2];
#pragma unroll 1
    for (int apart = plan.columns; apart < 32; apart *= 2)
      total = Combine()(total, __shfl_xor_sync(kWholeWarp, total, apart));
    return total;
  }

  /// The barrier. Replaces `below` and `above` by the ends of the next runs, where there are any.
  __device__ __forceinline__ void trade(int turn, const Run<float>& run, float& below,
                                        float& above) const {
    Exchange& exchange = shared.exchange;
    exchange.lowest[turn % 2][thread_index()] = run[0];
    exchange.highest[turn % 2][thread_index()] = run[kRun - 1];
    __syncthreads();
    if (mine.run > 0) below = exchange.highest[turn % 2][thread_index() - plan.columns];
    if (mine.top >= kRun) above = exchange.lowest[turn % 2][thread_index() + plan.columns];
  }

  __device__ __forceinline__ void find_neighbours(int turn, const Run<float>& path,
                                                  const Run<float>& x, Neighbours& last) const {
    last[0] = x[0];
    last[kRun + 1] = x[kRun - 1];
#pragma unroll
    for (int k = 0; k < kRun; ++k) last[k + 1] = k <= mine.top ? path[k] : x[k];
    trade(turn, path, last[0], last[kRun + 1]);
  }

  __device__ __forceinline__ static void advance(const Weights& w, const Run<float>& x,
                                                 const Neighbours& last, float peak,
                                                 Run<float>& path) {
#pragma unroll
    for (int k = 0; k < kRun; ++k) {
      path[k] = fmaf(w[1], last[k + 1], fmaf(w[0], x[k], w[4] * peak));
      path[k] = fmaf(w[3], last[k + 2], fmaf(w[2], last[k], path[k]));
    }
  }

  /// Takes a path through a segment for the first time, and stores its peaks unless that is null.
  /// Calls visit(i) after step i.
  template <int kSide, class Visit>
  __device__ __forceinline__ void scan(int segment, int buffer, const Run<float> (&x)[kSteps],
                                       Run<float>& path, float* peaks, const Visit& visit) const {
    auto& parts = shared.exchange.parts;
#pragma unroll
    for (int turn = 0; turn < kSteps; ++turn) {
      const int i = kSide == 0 ? turn : kSteps - 1 - turn;
      const Weights w = weights(buffer, kSide, segment, i);
      float most = -INFINITY;
#pragma unroll
      for (int k = 0; k < kRun; ++k) most = k <= mine.top ? fmaxf(most, path[k]) : most;
      parts[turn % 2][kSteps][thread_index()] = most;
      Neighbours last;
      find_neighbours(turn, path, x[i], last);
      const float peak = combined(parts[turn % 2][kSteps]);
      // Negated, so that the lowest disparity wins. Any past the top lose to the real one.
      float holder = -INFINITY;
#pragma unroll
      for (int k = kRun - 1; k >= 0; --k)
        holder = path[k] == peak ? static_cast<float>(-k) : holder;
      parts[0][i][thread_index()] = holder - static_cast<float>(mine.run * kRun);
      parts[1][i][thread_index()] = peak;
      advance(w, x[i], last, peak, path);
      visit(i);
    }
    if (peaks == nullptr) return;
    __syncthreads();
#pragma unroll 1
    for (int i = warp_index(); i < kSteps; i += block_warps()) {
      const float holder = combined(parts[0][i]);
      if (!reports(segment * kSteps + i)) continue;
      float* to = pixel(peaks, kPeakPlanes, mine, segment * kSteps + i);
      to[0] = parts[1][i][thread_index()];
      to[plane] = __int_as_float(static_cast<int>(-holder));
    }
  }

  /// Takes a path through a segment again, with known peaks. Calls visit(i, last) after step i.
  template <int kSide, class Visit>
  __device__ __forceinline__ void rescan(int segment, int buffer, const Run<float> (&x)[kSteps],
                                         Run<float>& path, const Visit& visit) const {
#pragma unroll
    for (int turn = 0; turn < kSteps; ++turn) {
      const int i = kSide == 0 ? turn : kSteps - 1 - turn;
      const Weights w = weights(buffer, kSide, segment, i);
      const float peak = shared.guidance[buffer][kSide].peaks.at(0, i);
      Neighbours last;
      find_neighbours(turn, path, x[i], last);
      advance(w, x[i], last, peak, path);
      visit(i, last);
    }
  }

  /// Takes a path's gradient back through a segment. `carried` is what the next pixel sends, and
  /// `won` has a bit for each element where dy counts. At step i it calls before(i, w, gradient,
  /// parts), which may fill the first four parts, and past the barrier after(i, parts).
  template <int kSide, class Before, class After>
  __device__ __forceinline__ void reverse(int segment, int buffer, const Run<float> (&dy)[kSteps],
                                          const uint32_t (&won)[kSteps], Run<float>& carried,
                                          const Before& before, const After& after) const {
#pragma unroll
    for (int turn = 0; turn < kSteps; ++turn) {
      const int i = kSide == 0 ? kSteps - 1 - turn : turn;
      const Weights w = weights(buffer, kSide, segment, i);
      const int holder =
          __float_as_int(shared.guidance[buffer][kSide].peaks.at(1, i)) - mine.run * kRun;
      auto& parts = shared.exchange.parts[turn % 2];
      Run<float> g;
      float total = 0;
#pragma unroll
      for (int k = 0; k < kRun; ++k) {
        g[k] = (won[i] >> k & 1U) != 0 ? carried[k] + dy[i][k] : carried[k];
        g[k] = k <= mine.top ? g[k] : 0;
        total = k == 0 ? g[k] : total + g[k];
      }
      parts[4][thread_index()] = total;
      before(i, w, g, parts);
      float below = 0, above = 0;
      trade(turn, g, below, above);
#pragma unroll
      for (int k = 0; k < kRun; ++k) {
        carried[k] = w[1] * g[k] + w[2] * (k + 1 < kRun ? g[(k + 1) % kRun] : above) +
                     w[3] * (k > 0 ? g[(k + kRun - 1) % kRun] : below);
      }
      total = w[4] * combined(parts[4]);
#pragma unroll
      for (int k = 0; k < kRun; ++k) carried[k] = k == holder ? carried[k] + total : carried[k];
      after(i, parts);
    }
  }
};

}  // namespace vt::detail::scans
