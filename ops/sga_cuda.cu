// A block walks 32 (line, channel) pairs, which are neighbours in channels-last memory whichever
// way the scan runs. Each warp takes five disparities of all of them and keeps those in registers.
// The neighbours across warps and the best disparity go through shared memory, at one barrier a
// step. A step cannot start before the last has ended, so its inputs are loaded several steps
// ahead.
//
// The winning direction takes two bits. Backward computes each path again, and then walks it in
// reverse.
#include <vistape/ops/sga_scan.h>
#include <vistape/ops/tiles.h>

namespace vt::detail {
namespace {

constexpr Layout kLast = Layout::channels_last;
constexpr int kRun = 5;  // Disparities to a thread.
constexpr int kMostThreads = 512;
constexpr int kFewestColumns = 8;

struct Walk {
  SgaScan scan;
  int columns, groups;  // Deep volumes have fewer columns, to fit the block.

  explicit Walk(const SgaScan& given)
      : scan(given), columns(32), groups(static_cast<int>(ceil_div(given.depth, kRun))) {
    while (columns * groups > kMostThreads) columns /= 2;
  }
  KernelShape shape() const {
    return {ceil_div(scan.batch * scan.lines * scan.channels, columns), columns * groups};
  }
};

struct Peak {
  float value;
  int disparity;
};

struct Place {
  int columns, groups, column, group, first, depth, plane, steps, stride;
  int64_t sample, start;
  bool active;

  __device__ explicit Place(const Walk& walk)
      : columns(walk.columns),
        groups(walk.groups),
        column(thread_index() % columns),
        group(thread_index() / columns),
        first(group * kRun),
        depth(static_cast<int>(walk.scan.depth)),
        plane(static_cast<int>(walk.scan.plane)),
        steps(static_cast<int>(walk.scan.steps)),
        stride(static_cast<int>(walk.scan.step_stride)) {
    const SgaScan& scan = walk.scan;
    const int64_t index = int64_t{block_index()} * columns + column;
    sample = index / scan.channels / scan.lines;
    start =
        scan.first + index / scan.channels % scan.lines * scan.line_stride + index % scan.channels;
    active = sample < scan.batch;
  }

  /// The line's start in a tensor with this many planes to a sample, at one of them.
  __device__ int64_t in(int planes, int at) const { return start + (sample * planes + at) * plane; }
  __device__ bool has(int k) const { return active && first + k >= 0 && first + k < depth; }

  /// Reads the planes from kFrom on, relative to the thread's first disparity.
  template <int kFrom = 0, class T, int kCount>
  __device__ __forceinline__ void read(T (&values)[kCount], const T* volume, int step) const {
#pragma unroll
    for (int k = 0; k < kCount; ++k)
      values[k] = has(k + kFrom) ? volume[step * stride + (k + kFrom) * plane] : T{};
  }

  template <class T>
  __device__ __forceinline__ void read_weights(T (&weights)[kSgaWeights], const T* guide,
                                               int step) const {
#pragma unroll
    for (int k = 0; k < kSgaWeights; ++k)
      weights[k] = active ? guide[step * stride + k * plane] : T{};
  }

  __device__ float sum_over_groups(const float* shared) const {
    float total = 0;
#pragma unroll 4
    for (int i = 0; i < groups; ++i) total += shared[i * columns + column];
    return total;
  }
};

// Calls use(i, inputs) for i from 0 up to count, where fetch(i, inputs) ran kAhead calls earlier.
template <class Inputs, int kAhead, class Fetch, class Use>
__device__ __forceinline__ void with_lookahead(int count, const Fetch& fetch, const Use& use) {
  Inputs ring[kAhead];
#pragma unroll
  for (int i = 0; i < kAhead; ++i) fetch(smaller(i, count - 1), ring[i]);
  for (int first = 0; first < count; first += kAhead) {
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (first + i >= count) return;
      use(first + i, ring[i]);
      fetch(smaller(first + i + kAhead, count - 1), ring[i]);
    }
  }
}

enum class Keep { first_direction, the_better, path_and_peaks };

template <class T, Keep kKeep>
__global__ void __launch_bounds__(kMostThreads, 1)
    scan_kernel(const __grid_constant__ Walk walk, const T* x, const T* guide, float* out,
                uint16_t* winners, Peak* peaks) {
  __shared__ float lowest[2][kMostThreads], highest[2][kMostThreads], largest[2][kMostThreads];
  __shared__ int largest_at[2][kMostThreads];
  const Place at(walk);
  const int me = thread_index();
  x += at.in(at.depth, at.first);
  out += at.in(at.depth, at.first);
  guide += at.in(kSgaWeights, 0);
  if (kKeep == Keep::path_and_peaks) peaks += at.in(1, 0);
  if (kKeep != Keep::path_and_peaks) winners += at.in(at.groups, at.group);

  struct Inputs {
    T x[kRun], weights[kSgaWeights];
    float best[kRun];
    uint16_t winners;
  };
  const auto fetch = [&](int step, Inputs& in) {
    at.read(in.x, x, step);
    at.read_weights(in.weights, guide, step);
    if (kKeep != Keep::the_better) return;
    at.read(in.best, static_cast<const float*>(out), step);
    in.winners = at.active ? winners[step * at.stride] : 0;
  };

  float last[kRun + 2] = {};  // With a neighbour at each end.
  float peak = 0;
  with_lookahead<Inputs, 3>(at.steps, fetch, [&](int step, const Inputs& in) {
    float path[kRun];
    Peak mine = {-INFINITY, at.first};
    uint32_t won = kKeep == Keep::the_better ? in.winners : 0;
#pragma unroll
    for (int k = 0; k < kRun; ++k) {
      const float here = in.x[k];
      const int d = at.first + k;
      path[k] = in.weights[0] * here + in.weights[1] * (step > 0 ? last[k + 1] : here) +
                in.weights[2] * (step > 0 && d > 0 ? last[k] : here) +
                in.weights[3] * (step > 0 && d + 1 < at.depth ? last[k + 2] : here) +
                in.weights[4] * (step > 0 ? peak : here);
      if (d < at.depth && path[k] > mine.value) mine = {path[k], d};
      const bool wins = kKeep != Keep::the_better || path[k] > in.best[k] || path[k] != path[k];
      if (wins) won = (won & ~(3U << 2 * k)) | static_cast<uint32_t>(walk.scan.direction) << 2 * k;
      if (at.has(k)) out[step * at.stride + k * at.plane] = wins ? path[k] : in.best[k];
    }
    if (kKeep != Keep::path_and_peaks && at.active)
      winners[step * at.stride] = static_cast<uint16_t>(won);

    const int side = step & 1;
    lowest[side][me] = path[0];
    highest[side][me] = path[kRun - 1];
    largest[side][me] = mine.value;
    if (kKeep == Keep::path_and_peaks) largest_at[side][me] = mine.disparity;
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kRun; ++k) last[k + 1] = path[k];
    last[0] = highest[side][at.group > 0 ? me - at.columns : me];
    last[kRun + 1] = lowest[side][at.group + 1 < at.groups ? me + at.columns : me];
    int holder = at.column;
    peak = -INFINITY;
#pragma unroll 4
    for (int i = 0; i < at.groups; ++i) {
      const float rival = largest[side][i * at.columns + at.column];
      holder = rival > peak ? i * at.columns + at.column : holder;
      peak = fmaxf(peak, rival);
    }
    if (kKeep == Keep::path_and_peaks && at.active && at.group == 0)
      peaks[step * at.stride] = {peak, largest_at[side][holder]};
  });
}

template <class T>
struct Backward {
  const T *x, *guide, *dy;
  const float* path;
  const Peak* peaks;
  const uint16_t* winners;
  float* dx;
  T* dguide;
  bool accumulate;
};

template <class T>
__global__ void __launch_bounds__(kMostThreads, 1)
    reverse_kernel(const __grid_constant__ Walk walk, Backward<T> p) {
  __shared__ float lowest[2][kMostThreads], highest[2][kMostThreads],
      parts[2][kSgaWeights][kMostThreads];
  const Place at(walk);
  const int me = thread_index();
  const int64_t in_volume = at.in(at.depth, at.first);
  const int64_t in_guide = at.in(kSgaWeights, 0);

  struct Inputs {
    T x[kRun], dy[kRun], weights[kSgaWeights];
    float last[kRun + 2];
    Peak peak;
    uint16_t winners;
  };
  const auto fetch = [&](int done, Inputs& in) {
    const int step = at.steps - 1 - done;
    at.read(in.x, p.x + in_volume, step);
    at.read(in.dy, p.dy + in_volume, step);
    at.read_weights(in.weights, p.guide + in_guide, step);
    at.read<-1>(in.last, p.path + in_volume, larger(step - 1, 0));
    in.peak = at.active ? (p.peaks + at.in(1, 0))[larger(step - 1, 0) * at.stride] : Peak{};
    in.winners = at.active ? (p.winners + at.in(at.groups, at.group))[step * at.stride] : 0;
  };

  float carried[kRun] = {};  // What the next pixel's gradient sends to this one.
  with_lookahead<Inputs, 2>(at.steps, fetch, [&](int done, const Inputs& in) {
    const int step = at.steps - 1 - done;
    float pull[kRun + 2];
    float sums[kSgaWeights] = {};
#pragma unroll
    for (int k = 0; k < kRun; ++k) {
      const float here = in.x[k];
      const bool has_below = step > 0 && at.first + k > 0;
      const bool has_above = step > 0 && at.first + k + 1 < at.depth;
      const float own = (in.winners >> 2 * k & 3) == walk.scan.direction ? float(in.dy[k]) : 0;
      const float g = pull[k + 1] = at.has(k) ? own + carried[k] : 0;
      sums[0] += g * here;
      sums[1] += g * (step > 0 ? in.last[k + 1] : here);
      sums[2] += g * (has_below ? in.last[k] : here);
      sums[3] += g * (has_above ? in.last[k + 2] : here);
      sums[4] += step > 0 ? g : g * here;
      const float dx =
          g * (in.weights[0] + (step > 0 ? 0 : in.weights[1] + in.weights[4]) +
               (has_below ? 0 : float(in.weights[2])) + (has_above ? 0 : float(in.weights[3])));
      // Each element has one writer: the atomic only saves waiting for the old value.
      float* target = p.dx + in_volume + (step * at.stride + k * at.plane);
      if (at.has(k) && p.accumulate) atomicAdd(target, dx);
      if (at.has(k) && !p.accumulate) *target = dx;
    }

    const int side = step & 1;
    lowest[side][me] = pull[1];
    highest[side][me] = pull[kRun];
#pragma unroll
    for (int k = 0; k < kSgaWeights; ++k) parts[side][k][me] = sums[k];
    __syncthreads();
    pull[0] = at.group > 0 ? highest[side][me - at.columns] : 0;
    pull[kRun + 1] = at.group + 1 < at.groups ? lowest[side][me + at.columns] : 0;
    const float total = at.sum_over_groups(parts[side][4]);
#pragma unroll
    for (int k = 0; k < kRun; ++k) {
      carried[k] = in.weights[1] * pull[k + 1] + in.weights[2] * pull[k + 2] +
                   in.weights[3] * pull[k] +
                   (at.first + k == in.peak.disparity ? in.weights[4] * total : 0);
    }
    for (int k = at.group; k < kSgaWeights && at.active; k += at.groups) {
      const float dweight =
          k < 4 ? at.sum_over_groups(parts[side][k]) : total * (step > 0 ? in.peak.value : 1);
      (p.dguide + in_guide)[step * at.stride + k * at.plane] = T(dweight);
    }
  });
}

// Raw storage for this many items at each pixel and channel.
template <class Item>
Tensor per_pixel(const Tensor& x, int64_t planes) {
  return empty({x.shape().with(2, planes).numel(), sizeof(Item)}, x.options(DType::u8));
}

}  // namespace

bool sga_cuda_handles(const Tensor& x) {
  const bool fits_int = x.shape().with(0, 1).with(2, x.size(2) + 2 * kRun).numel() <= INT32_MAX;
  return may_tune(x) && ceil_div(x.size(2), kRun) * kFewestColumns <= kMostThreads && fits_int;
}

SgaResult sga_cuda(const Tensor& x, const SgaGuides& guides) {
  SgaResult result{empty(x.shape(), x.options(DType::f32, kLast)),
                   per_pixel<uint16_t>(x, ceil_div(x.size(2), kRun))};
  dispatch_tuned(x.dtype(), [&]<class T>() {
    for (int direction = 0; direction < 4; ++direction) {
      const Walk walk(SgaScan::of(x.shape(), direction));
      launch_kernel(
          "sga.forward", x.device(),
          direction == 0 ? scan_kernel<T, Keep::first_direction> : scan_kernel<T, Keep::the_better>,
          walk.shape(), walk, x.data<T>(kLast), guides[direction].data<T>(kLast),
          result.best.mutable_data<float>(kLast),
          static_cast<uint16_t*>(result.winners.mutable_bytes()), static_cast<Peak*>(nullptr));
    }
  });
  return result;
}

void sga_reverse_cuda(const SgaScan& scan, const SgaReversal& r) {
  const Walk walk(scan);
  const Tensor storage = per_pixel<Peak>(r.x, 1);
  auto* peaks = static_cast<Peak*>(storage.mutable_bytes());
  dispatch_tuned(r.x.dtype(), [&]<class T>() {
    launch_kernel("sga.path", r.x.device(), scan_kernel<T, Keep::path_and_peaks>, walk.shape(),
                  walk, r.x.data<T>(kLast), r.guide.data<T>(kLast),
                  r.path.mutable_data<float>(kLast), static_cast<uint16_t*>(nullptr), peaks);
    launch_kernel("sga.backward", r.x.device(), reverse_kernel<T>, walk.shape(), walk,
                  Backward<T>{r.x.data<T>(kLast), r.guide.data<T>(kLast), r.dy.data<T>(kLast),
                              r.path.data<float>(kLast), peaks,
                              static_cast<const uint16_t*>(r.winners.bytes()),
                              r.dx.mutable_data<float>(kLast), r.dguide.mutable_data<T>(kLast),
                              r.accumulate});
  });
}

}  // namespace vt::detail
