#pragma once

#include <vistape/ops/vision/sga/segments.h>

// One step of a path or of its gradient, for a block. Each takes one barrier, at which the runs of
// a column trade their ends and their parts of a maximum or sum.
namespace vt::detail::scans {

/// The largest value of the pixel before, at its lowest disparity.
struct alignas(8) Peak {
  float value;
  int disparity;
};

/// What the threads of a column have in common at a step.
struct Guide {
  float w[kSgaWeights];
  Peak peak;
};

/// The pixel before, with a neighbour at each end of the run, and x for what does not exist.
using Neighbours = Pack<float, kRun + 2>;

template <class T>
using PerThread = T[32 * kMostWarps];

/// Steps take turns with the two halves of each pair of arrays, and segments with the guides'.
template <class T>
struct BlockMemory {
  PerThread<float> lowest[2], highest[2];
  // Each run's part of a total over its column, by the weight that it belongs to.
  PerThread<float> parts[2][kSgaWeights];
  struct {
    Staged<T, kSgaWeights> weights;
    Staged<Peak, 1> peaks;
  } guides[2][2];  // By half and side.
};

/// `Combine` is Larger for paths and Plus for gradients.
template <class T, class Combine>
struct Scanner : Walk {
  BlockMemory<T>& shared = *dynamic_shared<BlockMemory<T>>();
  int half = 0;  ///< The one that the next barrier publishes.

  __device__ explicit Scanner(const AxisPlan& given) : Walk(given) {
    for (int i = thread_index(); i < 32 * kMostWarps; i += 32 * block_warps())
      for (int k = 0; k < 2 * kSgaWeights; ++k) shared.parts[k % 2][k / 2][i] = Combine::kNeutral;
  }

  template <class WarpMemory>
  VT_DEVICE WarpMemory& warp_memory() const {
    return reinterpret_cast<WarpMemory*>(&shared + 1)[warp_index()];
  }

  /// `peaks` may be null.
  VT_DEVICE void request_guide(int side, const T* weights, const Peak* peaks, int segment) const {
    auto& to = shared.guides[segment & 1][side];
    if (warp_index() == smaller(side, block_warps() - 1))
      request<false>(to.weights, weights, kSgaWeights, segment);
    if (peaks != nullptr && warp_index() == larger(block_warps() - 1 - side, 0))
      request<false>(to.peaks, peaks, 1, segment);
  }

  VT_DEVICE bool starts(int side, int step) const { return step == (side == 0 ? 0 : steps - 1); }
  /// Whether the thread stores what its warp has combined for a column.
  VT_DEVICE bool reports(int step) const {
    return mine.exists && step < steps && lane_index() < plan.columns;
  }

  VT_DEVICE Guide guide(int side, int segment, int i) const {
    const auto& staged = shared.guides[segment & 1][side];
    Guide g = {{}, staged.peaks.at(i)};
    for (int k = 0; k < kSgaWeights; ++k) g.w[k] = staged.weights.at(i, k);
    // Where a path starts, x stands in for every neighbour, so all the weight is on x.
    if (starts(side, segment * kSteps + i))
      g = {{g.w[0] + g.w[1] + g.w[2] + g.w[3] + g.w[4]}, g.peak};
    return g;
  }

  /// Over the runs of the thread's column.
  VT_DEVICE float combined(const PerThread<float>& parts) const {
    static_assert(kMostWarps == 8);
    constexpr Combine both{};
    const float* own = parts + lane_index();
    const auto four = [&](int i) {
      return both(both(own[32 * i], own[32 * i + 32]), both(own[32 * i + 64], own[32 * i + 96]));
    };
    float total = both(four(0), four(4));
#pragma unroll 1
    for (int apart = plan.columns; apart < 32; apart *= 2)
      total = both(total, __shfl_xor_sync(kWholeWarp, total, apart));
    return total;
  }

  /// The barrier. Replaces the ends of `around` by those of the next runs, where there are any.
  VT_DEVICE void trade(const Run& run, Neighbours& around) {
    shared.lowest[half][thread_index()] = run[0];
    shared.highest[half][thread_index()] = run[kRun - 1];
    __syncthreads();
    if (mine.run > 0) around[0] = shared.highest[half][thread_index() - plan.columns];
    if (mine.top >= kRun) around[kRun + 1] = shared.lowest[half][thread_index() + plan.columns];
    half ^= 1;
  }

  VT_DEVICE Neighbours neighbours(const Run& path, const Run& x) {
    Neighbours last = {x[0]};
    for (int k = 0; k < kRun; ++k) last[k + 1] = k <= mine.top ? path[k] : x[k];
    last[kRun + 1] = x[kRun - 1];
    trade(path, last);
    return last;
  }

  /// The path at a pixel.
  VT_DEVICE static Run advanced(const Guide& g, const Run& x, const Neighbours& last) {
    Run path;
    for (int k = 0; k < kRun; ++k) {
      path[k] = fmaf(g.w[1], last[k + 1], fmaf(g.w[0], x[k], g.w[4] * g.peak.value));
      path[k] = fmaf(g.w[3], last[k + 2], fmaf(g.w[2], last[k], path[k]));
    }
    return path;
  }

  /// Each run's candidate for the peak at step i. Paths need only the last weight's parts, so these
  /// take the place of the others.
  VT_DEVICE PerThread<Peak>& candidates(int i) const {
    return reinterpret_cast<PerThread<Peak>&>(shared.parts[i / 2][i % 2 * 2]);
  }

  /// Advances a path through step i of a segment for the first time, when its peak is unknown.
  VT_DEVICE void explore(Guide g, int i, const Run& x, Run& path) {
    float most = -INFINITY;
    for (int k = 0; k < kRun; ++k) most = k <= mine.top ? fmaxf(most, path[k]) : most;
    PerThread<float>& parts = shared.parts[half][4];
    parts[thread_index()] = most;
    const Neighbours last = neighbours(path, x);
    g.peak = {combined(parts), depth};
    // Any disparity past the top loses to the real one.
    for (int k = kRun - 1; k >= 0; --k)
      g.peak.disparity = path[k] == g.peak.value ? k : g.peak.disparity;
    candidates(i)[thread_index()] = {g.peak.value, g.peak.disparity + mine.run * kRun};
    path = advanced(g, x, last);
  }

  /// Stores the peaks that were found in a segment, unless `peaks` is null.
  VT_DEVICE void write_peaks(Peak* peaks, int segment) const {
    if (peaks == nullptr) return;
    __syncthreads();
#pragma unroll 1
    for (int i = warp_index(); i < kSteps; i += block_warps()) {
      Peak peak = candidates(i)[lane_index()];
      for (int warp = 1; warp < kMostWarps; ++warp)
        if (warp < block_warps())
          peak.disparity =
              smaller(peak.disparity, candidates(i)[32 * warp + lane_index()].disparity);
#pragma unroll 1
      for (int apart = plan.columns; apart < 32; apart *= 2)
        peak.disparity =
            smaller(peak.disparity, __shfl_xor_sync(kWholeWarp, peak.disparity, apart));
      if (reports(segment * kSteps + i)) *pixel(peaks, 1, mine, segment * kSteps + i) = peak;
    }
  }

  /// The path's gradient at a pixel: what the next one sent, and dy at the bits that the path won.
  VT_DEVICE Run gradient(const Run& sent, const Run& dy, uint32_t won) const {
    Run d;
    for (int k = 0; k < kRun; ++k)
      d[k] = k > mine.top ? 0 : has_bit(won, k) ? sent[k] + dy[k] : sent[k];
    return d;
  }

  /// What that gradient sends to the pixel before.
  VT_DEVICE Run sent_back(const Guide& g, const Run& d) {
    PerThread<float>& parts = shared.parts[half][4];
    parts[thread_index()] = d.sum();
    Neighbours around = {};
    for (int k = 0; k < kRun; ++k) around[k + 1] = d[k];
    trade(d, around);
    Run sent;
    for (int k = 0; k < kRun; ++k)
      sent[k] = g.w[1] * d[k] + g.w[2] * around[k + 2] + g.w[3] * around[k];
    const float to_peak = g.w[4] * combined(parts);
    const int at_peak = g.peak.disparity - mine.run * kRun;
    for (int k = 0; k < kRun; ++k) sent[k] = k == at_peak ? sent[k] + to_peak : sent[k];
    return sent;
  }
};

}  // namespace vt::detail::scans
