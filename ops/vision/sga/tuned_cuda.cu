// SGA is bound by memory, so the two opposite scans of an axis share their reads and writes.
//
// A first pass walks one way and stores only a checkpoint for each segment. The main kernel
// walks the other way, and in each segment computes the first scan again from its checkpoint.
// Backward does the same with the two gradients, and takes both paths from forward's checkpoints.
#include <vistape/ops/vision/sga/recurrence.h>

namespace vt::detail {
namespace scans {
namespace {

// A run's winners are one word: bit k says that side 1 won, and bit 16 + k that a row's scan did.
constexpr int kRowBits = 16;

template <class T>
struct ScanPair {
  AxisPlan plan;
  bool is_first;  // Rows go first. Columns combine their result with what the rows left.
  const T* x;
  const T* guides[2] = {};
  Peak* peaks[2] = {};
  Checkpoint<T>* paths[2] = {};
  Checkpoint<float>* first_pass;
  uint32_t* winners;
};

template <class T>
struct FirstPassMemory {
  Staged<T, kRun> volume;
  Staged<uint32_t, 1> winners;
};

template <class T>
__global__ void __launch_bounds__(32 * kMostWarps, 2)
    first_path_kernel(const __grid_constant__ ScanPair<T> p) {
  Scanner<T, Larger> at(p.plan);
  auto& staged = at.template warp_memory<FirstPassMemory<T>>();
  const auto request = [&](int segment) {
    at.request(staged.volume, p.x, at.depth, segment);
    at.request_guide(0, p.guides[0], nullptr, segment);
  };
  Run path = {};
  request(0);
  for (int segment = 0; segment < p.plan.segments; ++segment) {
    finish_copies();
    const Segment x = staged.volume.read();
    if (at.may_request(segment + 1)) request(segment + 1);
    at.checkpoint(p.first_pass, segment).write(path);
    if (std::is_same_v<T, bf16> && p.paths[0]) at.checkpoint(p.paths[0], segment).write(path);
    VT_UNROLL
    for (int i = 0; i < kSteps; ++i) at.explore(at.guide(0, segment, i), i, x[i], path);
    at.write_peaks(p.peaks[0], segment);
  }
}

template <class T>
struct ForwardMemory {
  Staged<T, kRun> x;
  Staged<float, kRun> of_rows;
  Staged<uint32_t, 1> winners;
  Checkpoint<float> first_pass;
};

// Keeps the later scan's value where that is larger or NaN, and returns those places as bits.
VT_DEVICE uint32_t keep_better(Run& best, const Run& later) {
  uint32_t bits = 0;
  for (int k = 0; k < kRun; ++k) {
    const bool wins = later[k] > best[k] || later[k] != later[k];
    best[k] = wins ? later[k] : best[k];
    bits |= wins ? 1U << k : 0;
  }
  return bits;
}

template <class T>
__global__ void __launch_bounds__(32 * kMostWarps, 1)
    forward_kernel(const __grid_constant__ ScanPair<T> p, float* of_rows, T* y) {
  Scanner<T, Larger> at(p.plan);
  auto& staged = at.template warp_memory<ForwardMemory<T>>();
  const auto request = [&](int segment) {
    at.request(staged.x, p.x, at.depth, segment);
    staged.first_pass.request(at.checkpoint(p.first_pass, segment));
    at.request_guide(0, p.guides[0], p.peaks[0], segment);
    at.request_guide(1, p.guides[1], nullptr, segment);
    if (p.is_first) return;
    at.request(staged.of_rows, of_rows, at.depth, segment);
    at.request(staged.winners, p.winners, p.plan.runs, segment);
  };
  Run path = {};
  request(p.plan.segments - 1);
  for (int segment = p.plan.segments - 1; segment >= 0; --segment) {
    finish_copies();
    const Segment x = staged.x.read();
    Run opposite = staged.first_pass.read();
    Segment rows, best;
    uint32_t row_sides[kSteps];
    if (!p.is_first) {
      rows = staged.of_rows.read();
      for (int i = 0; i < kSteps; ++i) row_sides[i] = staged.winners.at(i);
    }
    if (at.may_request(segment - 1)) request(segment - 1);
    if (p.paths[1]) at.checkpoint(p.paths[1], segment).write(path);
    VT_UNROLL
    for (int i = 0; i < kSteps; ++i) {
      const Guide g = at.guide(0, segment, i);
      best[i] = opposite = at.advanced(g, x[i], at.neighbours(opposite, x[i]));
    }
    VT_UNROLL
    for (int i = kSteps - 1; i >= 0; --i) {
      const int step = segment * kSteps + i;
      at.explore(at.guide(1, segment, i), i, x[i], path);
      uint32_t winners = keep_better(best[i], path);
      if (p.is_first) {
        at.write(of_rows, step, best[i]);
      } else {
        const uint32_t by_rows = keep_better(best[i], rows[i]);
        winners = (winners & ~by_rows) | (row_sides[i] & by_rows) | by_rows << kRowBits;
        at.write(y, step, best[i]);
      }
      if (at.mine.exists && at.mine.top >= 0 && step < at.steps)
        at.pixel(p.winners, p.plan.runs, at.mine, step)[at.mine.run * at.plane] = winners;
    }
    at.write_peaks(p.peaks[1], segment);
  }
}

// For each step, the bits of the elements that one side of an axis won.
using Wins = Pack<uint32_t, kSteps>;
VT_DEVICE Wins read_wins(const Staged<uint32_t, 1>& staged, bool in_rows, int side) {
  Wins won;
  for (int i = 0; i < kSteps; ++i) {
    const uint32_t word = staged.at(i);
    won[i] = (side == 1 ? word : ~word) & (in_rows ? word : ~word) >> kRowBits;
  }
  return won;
}

template <class T>
__global__ void __launch_bounds__(32 * kMostWarps, 2)
    first_gradient_kernel(const __grid_constant__ ScanPair<T> p, const T* dy) {
  Scanner<T, Plus> at(p.plan);
  auto& staged = at.template warp_memory<FirstPassMemory<T>>();
  const auto request = [&](int segment) {
    at.request(staged.volume, dy, at.depth, segment);
    at.request(staged.winners, p.winners, p.plan.runs, segment);
    at.request_guide(1, p.guides[1], p.peaks[1], segment);
  };
  Run sent = {};
  request(0);
  for (int segment = 0; segment < p.plan.segments; ++segment) {
    finish_copies();
    const Segment given = staged.volume.read();
    const Wins won = read_wins(staged.winners, p.is_first, 1);
    if (at.may_request(segment + 1)) request(segment + 1);
    at.checkpoint(p.first_pass, segment).write(sent);
    VT_UNROLL
    for (int i = 0; i < kSteps; ++i)
      sent = at.sent_back(at.guide(1, segment, i), at.gradient(sent, given[i], won[i]));
  }
}

template <class T>
struct BackwardMemory {
  Staged<T, kRun> x, dy, dx;
  Staged<uint32_t, 1> winners;
  Checkpoint<T> paths[2];
  Checkpoint<float> first_pass;
};

// One side of a segment, from the path that enters it: adds to dx, and stores the guide's gradient.
template <int kSide, class T>
VT_DEVICE void differentiate(Scanner<T, Plus>& at, int segment, const Segment& x, const Segment& dy,
                             const Wins& won, Run path, Run& sent, Segment& dx, T* dguide) {
  Neighbours last[kSteps];
  VT_UNROLL
  for (int turn = 0; turn < kSteps; ++turn) {
    const int i = kSide == 0 ? turn : kSteps - 1 - turn;
    const Guide g = at.guide(kSide, segment, i);
    last[i] = at.neighbours(path, x[i]);
    path = at.advanced(g, x[i], last[i]);
  }
  VT_UNROLL
  for (int turn = kSteps - 1; turn >= 0; --turn) {
    const int i = kSide == 0 ? turn : kSteps - 1 - turn, step = segment * kSteps + i;
    const Guide g = at.guide(kSide, segment, i);
    const Run d = at.gradient(sent, dy[i], won[i]);
    Pack<float, 4> sums = {};
    for (int k = 0; k < kRun; ++k) {
      sums += Pack<float, 4>{x[i][k], last[i][k + 1], last[i][k], last[i][k + 2]} * d[k];
      dx[i][k] += d[k] * (k == at.mine.top ? g.w[0] + g.w[3] : g.w[0]);
    }
    if (at.mine.run == 0) dx[i][0] += d[0] * g.w[2];
    auto& parts = at.shared.parts[at.half];
    for (int k = 0; k < 4; ++k) parts[k][thread_index()] = sums[k];
    sent = at.sent_back(g, d);
#pragma unroll 1
    for (int k = warp_index(); k < kSgaWeights; k += block_warps()) {
      const int term = at.starts(kSide, step) ? 0 : k;
      const float total = (term == 4 ? g.peak.value : 1) * at.combined(parts[term]);
      if (at.reports(step)) at.pixel(dguide, kSgaWeights, at.mine, step)[k * at.plane] = T(total);
    }
  }
}

template <class T>
__global__ void __launch_bounds__(32 * kMostWarps, 1)
    backward_kernel(const __grid_constant__ ScanPair<T> p, const T* dy, T* dx, T* dguide0,
                    T* dguide1) {
  Scanner<T, Plus> at(p.plan);
  auto& staged = at.template warp_memory<BackwardMemory<T>>();
  const auto request = [&](int segment) {
    at.request(staged.x, p.x, at.depth, segment);
    at.request(staged.dy, dy, at.depth, segment);
    if (!p.is_first) at.request(staged.dx, dx, at.depth, segment);
    at.request(staged.winners, p.winners, p.plan.runs, segment);
    staged.first_pass.request(at.checkpoint(p.first_pass, segment));
    VT_UNROLL
    for (int side = 0; side < 2; ++side) {
      staged.paths[side].request(at.checkpoint(p.paths[side], segment));
      at.request_guide(side, p.guides[side], p.peaks[side], segment);
    }
  };
  Run sent = {};
  request(p.plan.segments - 1);
  for (int segment = p.plan.segments - 1; segment >= 0; --segment) {
    finish_copies();
    const Segment x = staged.x.read(), given = staged.dy.read();
    Segment sums = p.is_first ? Segment{} : staged.dx.read();
    Run opposite = staged.first_pass.read();
    const Run paths[2] = {staged.paths[0].read(), staged.paths[1].read()};
    const Wins won[2] = {read_wins(staged.winners, p.is_first, 0),
                         read_wins(staged.winners, p.is_first, 1)};
    if (at.may_request(segment - 1)) request(segment - 1);
    differentiate<0>(at, segment, x, given, won[0], paths[0], sent, sums, dguide0);
    differentiate<1>(at, segment, x, given, won[1], paths[1], opposite, sums, dguide1);
    VT_UNROLL
    for (int i = 0; i < kSteps; ++i) at.write(dx, segment * kSteps + i, sums[i]);
  }
}

template <template <class> class WarpMemory, class T>
KernelShape shape_with(const AxisPlan& plan) {
  return {plan.blocks(), 32 * plan.warps(),
          static_cast<int64_t>(sizeof(BlockMemory<T>) + plan.warps() * sizeof(WarpMemory<T>))};
}

// What forward leaves for backward, by direction. Undefined if there will be none.
struct Saved {
  Tensor x, winners;
  SgaGuides guides, peaks, paths;
};

template <class T>
AxisPlan plan_for(const Tensor& x, int direction) {
  const SgaScan scan = SgaScan::of(x.shape(), direction);
  AxisPlan plan{scan, static_cast<int>(ceil_div(scan.depth, kRun)),
                static_cast<int>(ceil_div(scan.steps, kSteps))};
  while (plan.columns > 1 &&
         (plan.warps() > kMostWarps ||
          shape_with<BackwardMemory, T>(plan).shared_bytes > shared_bytes_limit(x.device())))
    plan.columns /= 2;
  return plan;
}

template <class T>
Tensor checkpoints_for(const AxisPlan& plan, Device device) {
  return empty({plan.blocks(), plan.segments, plan.warps(), kRun, 32}, {device, dtype_of<T>()});
}

template <class T>
ScanPair<T> pair_of(const AxisPlan& plan, const Saved& saved, Access access,
                    const Tensor& first_pass) {
  const auto address = [access](const Tensor& storage) -> void* {
    if (!storage.defined()) return nullptr;
    return access == Access::write ? storage.mutable_bytes() : const_cast<void*>(storage.bytes());
  };
  ScanPair<T> axis{.plan = plan,
                   .is_first = plan.scan.direction == 2,
                   .x = saved.x.data<T>(kNhwc),
                   .first_pass = static_cast<Checkpoint<float>*>(first_pass.mutable_bytes()),
                   .winners = static_cast<uint32_t*>(address(saved.winners))};
  for (int side = 0; side < 2; ++side) {
    const int direction = plan.scan.direction + side;
    axis.guides[side] = saved.guides[direction].data<T>(kNhwc);
    axis.peaks[side] = static_cast<Peak*>(address(saved.peaks[direction]));
    axis.paths[side] = static_cast<Checkpoint<T>*>(address(saved.paths[direction]));
  }
  return axis;
}

template <class T>
void run_backward(const Saved& saved, const Tensor& given, Gradients& grads) {
  const Tensor& x = saved.x;
  const Tensor dy = channels_last(given);
  const Tensor dx = empty(x.shape(), x.options(kNhwc));
  for (const int first : {2, 0}) {
    const AxisPlan plan = plan_for<T>(x, first);
    const Tensor first_pass = checkpoints_for<float>(plan, x.device());
    const ScanPair<T> axis = pair_of<T>(plan, saved, Access::read, first_pass);
    const Tensor dguide0 = empty(saved.guides[0].shape(), x.options(kNhwc));
    const Tensor dguide1 = empty(saved.guides[0].shape(), x.options(kNhwc));
    launch_kernel("sga.first_pass", x.device(), first_gradient_kernel<T>,
                  shape_with<FirstPassMemory, T>(plan), axis, dy.data<T>(kNhwc));
    launch_kernel("sga.backward", x.device(), backward_kernel<T>,
                  shape_with<BackwardMemory, T>(plan), axis, dy.data<T>(kNhwc),
                  dx.mutable_data<T>(kNhwc), dguide0.mutable_data<T>(kNhwc),
                  dguide1.mutable_data<T>(kNhwc));
    grads.add(1 + first, dguide0);
    grads.add(2 + first, dguide1);
  }
  grads.add(0, dx);
}

template <class T>
SgaResult run_forward(const Tensor& x, const SgaGuides& guides, bool for_backward) {
  constexpr bool kIsFloat = std::is_same_v<T, float>;
  const Device device = x.device();
  const Tensor y = empty(x.shape(), x.options(kNhwc));
  // Rounded values would tie, and give the gradient to the wrong scan.
  const Tensor of_rows = kIsFloat ? y : empty(x.shape(), x.options(DType::f32, kNhwc));
  const Tensor winners = empty(x.shape().with(2, ceil_div(x.size(2), kRun)), {device, DType::i32});
  Saved saved{x, winners, guides, {}, {}};
  for (const int first : {2, 0}) {
    const AxisPlan plan = plan_for<T>(x, first);
    const Tensor first_pass = checkpoints_for<float>(plan, device);
    for (int side = 0; side < (for_backward ? 2 : 1); ++side) {
      saved.peaks[first + side] = empty(x.shape().with(2, sizeof(Peak)), {device, DType::u8});
      if (!for_backward) continue;
      saved.paths[first + side] =
          kIsFloat && side == 0 ? first_pass : checkpoints_for<T>(plan, device);
    }
    const ScanPair<T> axis = pair_of<T>(plan, saved, Access::write, first_pass);
    launch_kernel("sga.first_pass", device, first_path_kernel<T>,
                  shape_with<FirstPassMemory, T>(plan), axis);
    launch_kernel("sga.forward", device, forward_kernel<T>, shape_with<ForwardMemory, T>(plan),
                  axis, of_rows.mutable_data<float>(kNhwc), y.mutable_data<T>(kNhwc));
  }
  return {y, [saved](const Tensor& dy, Gradients& grads) { run_backward<T>(saved, dy, grads); }};
}

}  // namespace
}  // namespace scans

bool sga_cuda_handles(const Tensor& x) {
  constexpr int kDeepest = 64 * scans::kRun;  // Two warps fit any card.
  const Shape& s = x.shape();
  return may_tune(x) && s[2] <= kDeepest && s[0] * s[1] * larger(s[3], s[4]) < 1 << 30 &&
         s.with(0, 1).with(2, s[2] + 2 * scans::kSteps).numel() <= INT32_MAX;
}

SgaResult sga_cuda(const Tensor& x, const SgaGuides& guides, bool for_backward) {
  return x.dtype() == DType::bf16 ? scans::run_forward<bf16>(x, guides, for_backward)
                                  : scans::run_forward<float>(x, guides, for_backward);
}

}  // namespace vt::detail
