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
  float* peaks[2] = {};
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
  const Scanner<T, Larger> at(p.plan);
  auto& staged = at.template warp_memory<FirstPassMemory<T>>();
  const auto request = [&](int segment, int buffer) {
    at.request(staged.volume, p.x, at.depth, segment);
    at.request_guidance(0, p.guides[0], nullptr, segment, buffer);
  };
  Run<float> path = {};
  at.template for_each_segment<0>(request, [&](int segment, int buffer, const auto& release) {
    Run<float> x[kSteps];
    staged.volume.read(x);
    release();
    at.checkpoint(p.first_pass, segment).write(path);
    if (std::is_same_v<T, bf16> && p.paths[0]) at.checkpoint(p.paths[0], segment).write(path);
    at.template scan<0>(segment, buffer, x, path, p.peaks[0], [](int) {});
  });
}

template <class T>
struct ForwardMemory {
  Staged<T, kRun> x;
  Staged<float, kRun> of_rows;
  Staged<uint32_t, 1> winners;
  Checkpoint<float> first_pass;
};

// Keeps the later scan's value where that is larger or NaN, and returns those places as bits.
__device__ __forceinline__ uint32_t keep_better(Run<float>& best, const Run<float>& later) {
  uint32_t bits = 0;
#pragma unroll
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
  const Scanner<T, Larger> at(p.plan);
  auto& staged = at.template warp_memory<ForwardMemory<T>>();
  const auto request = [&](int segment, int buffer) {
    at.request(staged.x, p.x, at.depth, segment);
    staged.first_pass.request(at.checkpoint(p.first_pass, segment));
    at.request_guidance(0, p.guides[0], p.peaks[0], segment, buffer);
    at.request_guidance(1, p.guides[1], nullptr, segment, buffer);
    if (p.is_first) return;
    at.request(staged.of_rows, of_rows, at.depth, segment);
    at.request(staged.winners, p.winners, p.plan.runs, segment);
  };
  Run<float> path = {};
  at.template for_each_segment<1>(request, [&](int segment, int buffer, const auto& release) {
    Run<float> x[kSteps], rows[kSteps], best[kSteps], first_pass;
    uint32_t row_sides[kSteps];
    staged.x.read(x);
    staged.first_pass.read(first_pass);
    if (!p.is_first) {
      staged.of_rows.read(rows);
#pragma unroll
      for (int i = 0; i < kSteps; ++i) row_sides[i] = staged.winners.at(0, i);
    }
    release();
    if (p.paths[1]) at.checkpoint(p.paths[1], segment).write(path);
    at.template rescan<0>(segment, buffer, x, first_pass, [&](int i, const Neighbours&) {
#pragma unroll
      for (int k = 0; k < kRun; ++k) best[i][k] = first_pass[k];
    });
    at.template scan<1>(segment, buffer, x, path, p.peaks[1], [&](int i) {
      const int step = segment * kSteps + i;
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
    });
  });
}

// The bits of the elements that one side of an axis won.
__device__ __forceinline__ void read_wins(const Staged<uint32_t, 1>& staged, bool in_rows, int side,
                                          uint32_t (&won)[kSteps]) {
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    const uint32_t word = staged.at(0, i);
    won[i] = (side == 1 ? word : ~word) & (in_rows ? word : ~word) >> kRowBits;
  }
}

template <class T>
__global__ void __launch_bounds__(32 * kMostWarps, 2)
    first_gradient_kernel(const __grid_constant__ ScanPair<T> p, const T* dy) {
  const Scanner<T, Plus> at(p.plan);
  auto& staged = at.template warp_memory<FirstPassMemory<T>>();
  const auto request = [&](int segment, int buffer) {
    at.request(staged.volume, dy, at.depth, segment);
    at.request(staged.winners, p.winners, p.plan.runs, segment);
    at.request_guidance(1, p.guides[1], p.peaks[1], segment, buffer);
  };
  Run<float> carried = {};
  at.template for_each_segment<0>(request, [&](int segment, int buffer, const auto& release) {
    Run<float> incoming[kSteps];
    uint32_t won[kSteps];
    staged.volume.read(incoming);
    read_wins(staged.winners, p.is_first, 1, won);
    release();
    at.checkpoint(p.first_pass, segment).write(carried);
    const auto nothing = [](const auto&...) {};
    at.template reverse<1>(segment, buffer, incoming, won, carried, nothing, nothing);
  });
}

template <class T>
struct BackwardMemory {
  Staged<T, kRun> x, dy, dx;
  Staged<uint32_t, 1> winners;
  Checkpoint<T> paths[2];
  Checkpoint<float> first_pass;
};

struct SegmentGradients {
  Run<float> x[kSteps], dy[kSteps], dx[kSteps];
  uint32_t won[2][kSteps];
};

// One side of a segment: adds to dx, and stores the guide's gradient.
template <int kSide, class T>
__device__ __forceinline__ void differentiate(const Scanner<T, Plus>& at, int segment, int buffer,
                                              SegmentGradients& s, Run<float>& path,
                                              Run<float>& carried, T* dguide) {
  Neighbours last[kSteps];
  at.template rescan<kSide>(segment, buffer, s.x, path, [&](int i, const Neighbours& found) {
#pragma unroll
    for (int k = 0; k < kRun + 2; ++k) last[i][k] = found[k];
  });
  const auto multiply = [&](int i, const Weights& w, const Run<float>& g, auto& parts) {
    float sums[4] = {};
#pragma unroll
    for (int k = 0; k < kRun; ++k) {
      sums[0] += g[k] * s.x[i][k];
      sums[1] += g[k] * last[i][k + 1];
      sums[2] += g[k] * last[i][k];
      sums[3] += g[k] * last[i][k + 2];
      s.dx[i][k] += g[k] * (k == at.mine.top ? w[0] + w[3] : w[0]);
    }
    if (at.mine.run == 0) s.dx[i][0] += g[0] * w[2];
#pragma unroll
    for (int k = 0; k < 4; ++k) parts[k][thread_index()] = sums[k];
  };
  const auto report = [&](int i, const auto& parts) {
    const int step = segment * kSteps + i;
#pragma unroll 1
    for (int k = warp_index(); k < kSgaWeights; k += block_warps()) {
      const int term = at.starts(kSide, step) ? 0 : k;
      const float factor = term == 4 ? at.shared.guidance[buffer][kSide].peaks.at(0, i) : 1;
      const float total = factor * at.combined(parts[term]);
      if (at.reports(step)) at.pixel(dguide, kSgaWeights, at.mine, step)[k * at.plane] = T(total);
    }
  };
  at.template reverse<kSide>(segment, buffer, s.dy, s.won[kSide], carried, multiply, report);
}

template <class T>
__global__ void __launch_bounds__(32 * kMostWarps, 1)
    backward_kernel(const __grid_constant__ ScanPair<T> p, const T* dy, T* dx, T* dguide0,
                    T* dguide1) {
  const Scanner<T, Plus> at(p.plan);
  auto& staged = at.template warp_memory<BackwardMemory<T>>();
  const auto request = [&](int segment, int buffer) {
    at.request(staged.x, p.x, at.depth, segment);
    at.request(staged.dy, dy, at.depth, segment);
    if (!p.is_first) at.request(staged.dx, dx, at.depth, segment);
    at.request(staged.winners, p.winners, p.plan.runs, segment);
    staged.first_pass.request(at.checkpoint(p.first_pass, segment));
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      staged.paths[side].request(at.checkpoint(p.paths[side], segment));
      at.request_guidance(side, p.guides[side], p.peaks[side], segment, buffer);
    }
  };
  Run<float> carried = {};
  at.template for_each_segment<1>(request, [&](int segment, int buffer, const auto& release) {
    SegmentGradients s = {};
    Run<float> paths[2], first_pass;
    staged.x.read(s.x);
    staged.dy.read(s.dy);
    if (!p.is_first) staged.dx.read(s.dx);
    staged.first_pass.read(first_pass);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      staged.paths[side].read(paths[side]);
      read_wins(staged.winners, p.is_first, side, s.won[side]);
    }
    release();
    differentiate<0>(at, segment, buffer, s, paths[0], carried, dguide0);
    differentiate<1>(at, segment, buffer, s, paths[1], first_pass, dguide1);
#pragma unroll
    for (int i = 0; i < kSteps; ++i) at.write(dx, segment * kSteps + i, s.dx[i]);
  });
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
    axis.peaks[side] = static_cast<float*>(address(saved.peaks[direction]));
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
      saved.peaks[first + side] = empty(x.shape().with(2, kPeakPlanes), {device, DType::f32});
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
