#pragma once

#include <vistape/ops/support/tiles.h>
#include <vistape/ops/vision/sga/scan.h>

// How the SGA kernels divide a volume, and bring it on chip.
//
// A block walks up to 32 columns: (line, channel) pairs, which are neighbours in channels-last
// memory along either axis. A thread keeps a run of one column's disparities in registers. A line
// is cut into segments of a few steps, and each loads while the one before is computed.
namespace vt::detail::scans {

inline constexpr int kRun = 9;  // Wastes least of GA-Net's depths, which are 8 n + 1.
inline constexpr int kSteps = 4;
inline constexpr int kMostWarps = 8;

template <class T>
using Run = T[kRun];

/// Both scans along one axis. Side 0 follows `scan`, and side 1 runs against it.
struct AxisPlan {
  SgaScan scan;
  int runs, segments;
  int columns = 32;  ///< Deep volumes and small cards have fewer, to fit the block.

  int warps() const { return static_cast<int>(ceil_div(columns * runs, 32)); }
  int64_t blocks() const { return ceil_div(scan.batch * scan.lines * scan.channels, columns); }
};

__device__ __forceinline__ int lane_index() { return thread_index() % 32; }
__device__ __forceinline__ int warp_index() { return thread_index() / 32; }
__device__ __forceinline__ int block_warps() { return static_cast<int>(blockDim.x) / 32; }

/// A thread's column and run. Threads past the last column repeat another's, and store nothing.
struct Place {
  int sample, start, run;
  int top;  ///< The last disparity, counted from the run's first.
  bool exists;

  __device__ Place(const AxisPlan& plan, int thread)
      : run(thread / plan.columns), top(static_cast<int>(plan.scan.depth) - 1 - run * kRun) {
    const SgaScan& scan = plan.scan;
    int index = block_index() * plan.columns + thread % plan.columns;
    start = take_coordinate(index, static_cast<int>(scan.channels));
    start +=
        take_coordinate(index, static_cast<int>(scan.lines)) * static_cast<int>(scan.line_stride);
    sample = take_coordinate(index, static_cast<int>(scan.batch));
    exists = index == 0;
  }
};

/// Like copy_async, for kCount elements. Less than a word is copied at once.
template <int kCount, class T>
__device__ __forceinline__ void copy_elements(T* to, const T* from, bool present) {
  using Piece = Pack<T, kCount>;
  if constexpr (sizeof(Piece) == 16) return copy_async(to, from, present);
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(Piece) >= 4) {
    const auto address = static_cast<unsigned>(__cvta_generic_to_shared(to));
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from),
                 "n"(sizeof(Piece)), "r"(present ? int{sizeof(Piece)} : 0)
                 : "memory");
  } else
#endif
    *reinterpret_cast<Piece*>(to) = present ? *reinterpret_cast<const Piece*>(from) : Piece{};
}

/// A segment of some planes in shared memory, for a warp's lanes. Steps past the end are zero.
template <class T, int kPlanes>
struct Staged {
  alignas(16) T cells[kPlanes][kSteps][32];

  __device__ __forceinline__ T at(int plane, int step) const {
    return cells[plane][step][lane_index()];
  }
  __device__ __forceinline__ void read(float (&values)[kSteps][kPlanes]) const {
#pragma unroll
    for (int i = 0; i < kSteps * kPlanes; ++i)
      values[i / kPlanes][i % kPlanes] = at(i % kPlanes, i / kPlanes);
  }
};

/// The runs that a warp carried into a segment, laid out alike in global and shared memory.
template <class T>
struct Checkpoint {
  alignas(16) T cells[kRun][32];

  __device__ __forceinline__ void write(const Run<float>& run) {
#pragma unroll
    for (int k = 0; k < kRun; ++k) cells[k][lane_index()] = T(run[k]);
  }
  __device__ __forceinline__ void read(Run<float>& run) const {
#pragma unroll
    for (int k = 0; k < kRun; ++k) run[k] = cells[k][lane_index()];
  }
  __device__ __forceinline__ void request(const Checkpoint& from) {
    constexpr int kPieces = sizeof(cells) / sizeof(Words);
#pragma unroll
    for (int first = 0; first < kPieces; first += 32) {
      const int i = first + lane_index();
      if (i < kPieces)
        copy_async(reinterpret_cast<Words*>(this) + i, reinterpret_cast<const Words*>(&from) + i,
                   true);
    }
  }
};

/// A thread's way through the tensors.
struct Walk {
  const AxisPlan& plan;
  int depth, steps, plane, stride;
  Place mine;
  Place copied;  ///< The first of four columns, of which the thread copies one step.

  __device__ explicit Walk(const AxisPlan& given)
      : plan(given),
        depth(static_cast<int>(plan.scan.depth)),
        steps(static_cast<int>(plan.scan.steps)),
        plane(static_cast<int>(plan.scan.plane)),
        stride(static_cast<int>(plan.scan.step_stride)),
        mine(plan, thread_index()),
        copied(plan, warp_index() * 32 + lane_index() % 8 * 4) {}

  /// A step of a column, in a tensor with this many planes to a sample.
  template <class T>
  __device__ __forceinline__ T* pixel(T* tensor, int planes, const Place& place, int step) const {
    T* at = tensor + int64_t{place.sample} * (planes * plane) + (place.start + step * stride);
#ifdef __CUDA_ARCH__
    // Otherwise the compiler takes the sum apart again, and adds in 64 bits at every access.
    asm("" : "+l"(at));
    __builtin_assume(__isGlobal(at));
#endif
    return at;
  }

  template <class T>
  __device__ __forceinline__ T& checkpoint(T* all, int segment) const {
    return all[(int64_t{block_index()} * plan.segments + segment) * block_warps() + warp_index()];
  }

  /// Starts the warp's copy of each thread's share of the planes, or of all of them unless
  /// kShared. The last plane stands in for those past it.
  template <bool kShared = true, class T, int kPlanes>
  __device__ __forceinline__ void request(Staged<T, kPlanes>& to, const T* tensor, int planes,
                                          int segment) const {
    const auto copy = [&]<int kCount>(const Place& place, int i, int lane) {
      const int step = segment * kSteps + i;
      const T* from = pixel(tensor, planes, place, smaller(step, steps - 1));
#pragma unroll
      for (int k = 0; k < kPlanes; ++k) {
        const int source = kShared ? smaller(place.run * kPlanes + k, planes - 1) : k;
        copy_elements<kCount>(&to.cells[k][i][lane], from + source * plane, step < steps);
      }
    };
    if ((plan.scan.channels | plan.columns) % 4 == 0)
      return copy.template operator()<4>(copied, lane_index() / 8, lane_index() % 8 * 4);
#pragma unroll
    for (int i = 0; i < kSteps; ++i) copy.template operator()<1>(mine, i, lane_index());
  }

  template <class T>
  __device__ __forceinline__ void write(T* volume, int step, const Run<float>& run) const {
    const int last = mine.exists && step < steps ? mine.top : -1;
    T* to = pixel(volume, depth, mine, step);
#pragma unroll
    for (int k = 0; k < kRun; ++k) {
      if (k <= last) to[(mine.run * kRun + k) * plane] = T(run[k]);
    }
  }

  /// Calls request(segment, buffer) and then visit(segment, buffer, release) for each segment of a
  /// side. `release` requests the next: call it when the warp's own copies have been read.
  template <int kSide, class Request, class Visit>
  __device__ __forceinline__ void for_each_segment(const Request& request,
                                                   const Visit& visit) const {
    const auto segment = [&](int i) { return kSide == 0 ? i : plan.segments - 1 - i; };
    request(segment(0), 0);
    for (int i = 0; i < plan.segments; ++i) {
      finish_copies();
      visit(segment(i), i & 1, [&] {
        __syncwarp();
        if (i + 1 < plan.segments) request(segment(i + 1), (i + 1) & 1);
      });
    }
  }
};

}  // namespace vt::detail::scans
