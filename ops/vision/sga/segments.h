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

using Run = Pack<float, kRun>;
using Segment = Pack<Run, kSteps>;

/// Both scans along one axis. Side 0 follows `scan`, and side 1 runs against it.
struct AxisPlan {
  SgaScan scan;
  int runs, segments;
  int columns = 32;  ///< Deep volumes and small cards have fewer, to fit the block.

  int warps() const { return static_cast<int>(ceil_div(columns * runs, 32)); }
  int64_t blocks() const { return ceil_div(scan.batch * scan.lines * scan.channels, columns); }
};

VT_DEVICE int block_warps() { return static_cast<int>(blockDim.x) / 32; }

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

/// A segment of some planes in shared memory, for a warp's lanes. Steps past the end are zero.
template <class T, int kPlanes>
struct Staged {
  alignas(16) T cells[kPlanes][kSteps][32];

  VT_DEVICE T at(int step, int plane = 0) const { return cells[plane][step][lane_index()]; }
  VT_DEVICE Segment read() const {
    Segment values;
    for (int i = 0; i < kSteps * kRun; ++i) values[i / kRun][i % kRun] = at(i / kRun, i % kRun);
    return values;
  }
};

/// The runs that a warp carried into a segment, laid out alike in global and shared memory.
template <class T>
struct Checkpoint {
  alignas(16) T cells[kRun * 32];

  VT_DEVICE void write(const Run& run) {
    for (int k = 0; k < kRun; ++k) cells[32 * k + lane_index()] = T(run[k]);
  }
  VT_DEVICE Run read() const {
    Run run;
    for (int k = 0; k < kRun; ++k) run[k] = cells[32 * k + lane_index()];
    return run;
  }
  VT_DEVICE void request(const Checkpoint& from) {
    for (int first = 0; first < kRun * 32; first += 32 * kPiece<T>) {
      const int i = first + lane_index() * kPiece<T>;
      if (i < kRun * 32) copy_async(cells + i, from.cells + i, true);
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
  VT_DEVICE T* pixel(T* tensor, int planes, const Place& place, int step) const {
    return in_register(tensor + int64_t{place.sample} * (planes * plane) +
                       (place.start + step * stride));
  }

  template <class T>
  VT_DEVICE T& checkpoint(T* all, int segment) const {
    return all[(int64_t{block_index()} * plan.segments + segment) * block_warps() + warp_index()];
  }

  /// Starts the warp's copy of each thread's share of the planes, or of all of them unless
  /// kShared. The last plane stands in for those past it.
  template <bool kShared = true, class T, int kPlanes>
  VT_DEVICE void request(Staged<T, kPlanes>& to, const T* tensor, int planes, int segment) const {
    const auto copy = [&]<int kCount>(const Place& place, int i, int lane) {
      const int step = segment * kSteps + i;
      const T* from = pixel(tensor, planes, place, smaller(step, steps - 1));
      VT_UNROLL
      for (int k = 0; k < kPlanes; ++k) {
        const int source = kShared ? smaller(place.run * kPlanes + k, planes - 1) : k;
        copy_async<T, kCount>(&to.cells[k][i][lane], from + source * plane, step < steps);
      }
    };
    if constexpr (sizeof(T) <= 4) {
      if ((plan.scan.channels | plan.columns) % 4 == 0)
        return copy.template operator()<4>(copied, lane_index() / 8, lane_index() % 8 * 4);
    }
    VT_UNROLL
    for (int i = 0; i < kSteps; ++i) copy.template operator()<1>(mine, i, lane_index());
  }

  template <class T>
  VT_DEVICE void write(T* volume, int step, const Run& run) const {
    const int last = mine.exists && step < steps ? mine.top : -1;
    T* to = pixel(volume, depth, mine, step);
    VT_UNROLL
    for (int k = 0; k < kRun; ++k)
      if (k <= last) to[(mine.run * kRun + k) * plane] = T(run[k]);
  }

  /// Whether there is such a segment to request. The warp has then read the copies it will replace.
  VT_DEVICE bool may_request(int segment) const {
    __syncwarp();
    return segment >= 0 && segment < plan.segments;
  }
};

}  // namespace vt::detail::scans
