// However rough the offsets, about as many rows as there are taps fall in each cell of x. So the
// rows are sorted by cell, and a team of lanes takes a run of them. It keeps the cell's corners and
// their gradients in registers, which divides the loads of x and the atomics by that number.
#include <vistape/ops/support/load_if.h>
#include <vistape/ops/support/position.h>
#include <vistape/ops/support/tiles.h>
#include <vistape/ops/vision/deform_conv/kernels.h>
#include <vistape/tensor/scatter.h>

namespace vt::detail {
namespace {

constexpr int kWarps = 4, kThreads = 32 * kWarps;
constexpr int kRun = 32;       // The rows of one team.
constexpr int kStage = 8;      // Those whose gradients it loads at once.
constexpr int kMostTeams = 4;  // In a warp.
constexpr int V = kScatterWidth;
using Values = Pack<float, V>;

// A chunk of a Sampling, in 32 bits.
struct Field {
  struct AxisSizes {
    int in, out, kernel, stride, padding, dilation, pitch;
  } axes[3];  // The first `rank` of them.
  int rows, first_row, first_sample, taps, groups, channels, per_group, per_deformable_group;
  const float *offset, *mask;

  // Where a channel lies in a tap's patch.
  __device__ int spread(int channel) const {
    return channel + (per_group == channels ? 0 : channel / per_group * per_group * (taps - 1));
  }
};

// A row. One without corners has the corner and fractions 0.
struct alignas(16) Visit {
  unsigned low_corner, inside;  // A bit for each corner.
  int patch, index;             // Into the mask; -1 past the last row.
  float modulation, fraction[3];
};

// `bin` numbers the cells, with a ring of others for the rows that lie outside x.
template <int kAxes>
__device__ Visit visit_of(const Field& f, int row, bool passes_nan, int& bin) {
  Visit visit = {0, (1U << (1 << kAxes)) - 1, 0, f.first_row + row, 1, {}};
  if (f.mask != nullptr) visit.modulation = f.mask[visit.index];
  int pixel = visit.index;
  int tap = take_coordinate(pixel, f.taps);
  bin = f.groups == 1 ? 0 : take_coordinate(pixel, f.groups);
  visit.low_corner = bin * f.per_deformable_group;
  visit.patch = (row - tap - bin * f.taps) * f.per_deformable_group + tap * f.per_group +
                f.spread(bin * f.per_deformable_group);
  int bins = f.groups;
  VT_UNROLL
  for (int i = kAxes - 1; i >= 0; --i) {
    const Field::AxisSizes& axis = f.axes[i];
    const int origin = take_coordinate(pixel, axis.out) * axis.stride - axis.padding;
    const Position<float> at(
        origin + (i == 0 ? tap : take_coordinate(tap, axis.kernel)) * axis.dilation,
        f.offset[visit.index * kAxes + i]);
    const auto low = static_cast<int>(clamped<int64_t>(at.low, -2, axis.in));
    const unsigned high_corners = i == 0 ? 0xAA : i == 1 ? 0xCC : 0xF0;
    if (low < 0 || low == axis.in || at.is_nan()) visit.inside &= high_corners;
    if (low == -2 || low + 1 >= axis.in || at.is_nan()) visit.inside &= ~high_corners;
    if (at.is_nan() && passes_nan) visit.modulation = NAN;
    visit.fraction[i] = at.fraction;
    visit.low_corner += static_cast<unsigned>(low) * axis.pitch;
    bin += (low + 2) * bins;
    bins *= axis.in + 3;
  }
  bin += (pixel - f.first_sample) * bins;
  visit.low_corner += pixel * f.axes[0].in * f.axes[0].pitch;
  return visit.inside != 0 ? visit : Visit{0, 0, visit.patch, visit.index, visit.modulation, {}};
}

// A counting sort. Each row draws a rank in its bin, and goes after the rows of earlier bins.
template <int kAxes>
__global__ void rank_rows(Field f, int* counts, int2* ranks) {
  const int row = block_index() * kThreads + thread_index();
  if (row >= f.rows) return;
  int bin = 0;
  visit_of<kAxes>(f, row, false, bin);
  ranks[row] = {bin, atomicAdd(counts + bin, 1)};
}

// The counts form levels, each with the totals of every 32 of the one before.
VT_HD int level_size(int count) { return (count + kThreads - 1) / kThreads * kThreads; }

// Replaces each count with the sum of the earlier ones among its 32.
__global__ void scan_level(int* counts, int* totals) {
  const int index = block_index() * kThreads + thread_index();
  const int count = counts[index];
  int end = count;
  for (int distance = 1; distance < 32; distance *= 2) {
    const int before = __shfl_up_sync(kWholeWarp, end, distance);
    if (index % 32 >= distance) end += before;
  }
  counts[index] = end - count;
  if (index % 32 == 31) totals[index / 32] = end;
}

__global__ void place_rows(int rows, int bins, const int* level, const int2* ranks, int* order) {
  const int row = block_index() * kThreads + thread_index();
  if (row >= rows) return;
  int place = ranks[row].y;
  for (int bin = ranks[row].x; bins > 1; bin /= 32, bins = (bins + 31) / 32) {
    place += level[bin];
    level += level_size(bins);
  }
  order[place] = row;
}

// A cell's corners in a pack of channels, and the sums of their gradients.
template <int kAxes>
struct HeldCell {
  static constexpr int kCorners = 1 << kAxes;
  unsigned low_corner = 0, inside = 0;
  Values pixels[kCorners] = {}, sums[kCorners] = {};

  __device__ unsigned place(const Field& f, int corner) const {
    unsigned at = low_corner;
    for (int i = 0; i < kAxes; ++i) at += (corner >> i & 1) * f.axes[i].pitch;
    return at;
  }

  __device__ void flush(const Field& f, float* dx) {
    VT_UNROLL
    for (int corner = 0; corner < kCorners; ++corner) {
      if ((inside >> corner & 1) != 0) Scatter<float>{dx}.add(place(f, corner), sums[corner]);
      sums[corner] = {};
    }
  }

  template <class T>
  __device__ void move_to(const Field& f, const Visit& visit, const T* x) {
    low_corner = visit.low_corner;
    inside = visit.inside;
    VT_UNROLL
    for (int corner = 0; corner < kCorners; ++corner)
      pixels[corner] = load_if<V>((inside >> corner & 1) != 0, x, place(f, corner));
  }

  /// Returns the row's sample, and adds its gradient to the sums.
  __device__ Values sample(const Visit& visit, const Values& given) {
    float weights[kCorners] = {visit.modulation};
    VT_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) {
      for (int low = 0; low < 1 << axis; ++low) {
        weights[low + (1 << axis)] = weights[low] * visit.fraction[axis];
        weights[low] *= 1 - visit.fraction[axis];
      }
    }
    Values value = pixels[0] * weights[0];
    VT_UNROLL
    for (int corner = 0; corner < kCorners; ++corner) {
      if (corner > 0) value += pixels[corner] * weights[corner];
      sums[corner] += given * weights[corner];
    }
    return value;
  }

  /// By each offset, before modulation, and last by the mask.
  __device__ Values slopes(const Visit& visit, const Values& given) const {
    float at[kCorners];
    VT_UNROLL
    for (int corner = 0; corner < kCorners; ++corner) at[corner] = given.dot(pixels[corner]);
    // Interpolating along axis i leaves the slope by it in at[1 << i].
    VT_UNROLL
    for (int i = 0; i < kAxes; ++i) {
      VT_UNROLL
      for (int low = 0; low < kCorners; ++low) {
        if ((low >> i & 1) != 0) continue;
        at[low + (1 << i)] -= at[low];
        at[low] += visit.fraction[i] * at[low + (1 << i)];
      }
    }
    return {at[1], at[2], at[kCorners / 2], at[0]};
  }
};

// The patches leave L2 first, since the offsets and their gradients are used a few bytes at a time.
__device__ void store_streaming(float* to, const Values& v) {
  __stcs(reinterpret_cast<float4*>(to), make_float4(v[0], v[1], v[2], v[3]));
}
__device__ void store_streaming(bf16* to, const Values& v) {
  __stcs(reinterpret_cast<uint2*>(to), make_uint2(two_bf16(v[0], v[1]), two_bf16(v[2], v[3])));
}

template <class T>
struct Sweep {
  const int* order;
  int slices, lanes, teams;  // A row's packs are cut into slices, each for a team of lanes.
  const T* x;
  T* patches;
  bool has_gradient, refills;
  float *dx, *doffset, *dmask;
};

template <class T, int kAxes, bool kBackward>
__global__ void __launch_bounds__(kThreads, (kAxes == 3 ? 4 : 6) + (kBackward ? 0 : 2))
    sample_by_cell(Field f, Sweep<T> w) {
  // The padding keeps the teams, and the rows of a stage, in different banks.
  __shared__ Visit all_visits[kWarps][kMostTeams][kRun + 1];
  __shared__ Values all_stages[kWarps][kBackward ? kStage : 1][33];
  auto& visits = all_visits[thread_index() / 32];
  auto& stage = all_stages[thread_index() / 32];
  const int lane = thread_index() % 32;
  int warp = block_index() * kWarps + thread_index() / 32;
  const int slice = take_coordinate(warp, w.slices);
  for (int team = 0, bin = 0; team < w.teams; ++team) {
    const int place = (warp * w.teams + team) * kRun + lane;
    visits[team][lane] = place < f.rows ? visit_of<kAxes>(f, w.order[place], !kBackward, bin)
                                        : Visit{0, 0, 0, -1, 0, {}};
  }
  __syncwarp();

  const int channel = (slice * w.lanes + lane % w.lanes) * V;
  const bool works = lane / w.lanes < w.teams && channel < f.per_deformable_group;
  const Visit* run = visits[works ? lane / w.lanes : 0];
  T* patches = w.patches + f.spread(channel);
  const bool scatters = kBackward && w.dx != nullptr;
  HeldCell<kAxes> cell;
  for (int first = 0; first < kRun; first += kStage) {
    if constexpr (kBackward) {
      Values given[kStage];
      VT_UNROLL
      for (int i = 0; i < kStage; ++i) {
        const Visit& visit = run[first + i];
        given[i] = load_if<V>(works && w.has_gradient && visit.inside != 0, patches, visit.patch);
      }
      for (int i = 0; i < kStage; ++i) stage[i][lane] = given[i];
    }
#pragma unroll 2
    for (int i = 0; i < kStage; ++i) {
      if (!works) break;
      const Visit visit = run[first + i];
      if (visit.low_corner != cell.low_corner || visit.inside != cell.inside) {
        if (scatters) cell.flush(f, w.dx + channel);
        cell.move_to(f, visit, w.x + channel);
      }
      const Values given = kBackward ? stage[i][lane] : Values{};
      const Values value = cell.sample(visit, given);
      if (w.refills && visit.index >= 0) store_streaming(patches + visit.patch, value);
      if (kBackward) stage[i][lane] = cell.slopes(visit, given);
    }
    if (!kBackward) continue;

    // Each lane totals one slope of one row over a team.
    __syncwarp();
    const int i = lane / V, by = lane % V;
    float* gradient = by == V - 1 ? w.dmask : by < kAxes ? w.doffset : nullptr;
    for (int team = 0; team < w.teams && gradient != nullptr; ++team) {
      const Visit& visit = visits[team][first + i];
      float slope = 0;
      for (int k = 0; k < w.lanes; ++k) slope += stage[i][team * w.lanes + k][by];
      if (visit.index < 0) continue;
      float* to = gradient + (by == V - 1 ? visit.index : visit.index * kAxes + by);
      if (by != V - 1) slope *= visit.modulation;
      w.slices == 1 ? void(*to = slope) : void(atomicAdd(to, slope));
    }
    __syncwarp();
  }
  if (scatters) cell.flush(f, w.dx + channel);
}

Field field_of(const Sampling& s, Patches::Chunk chunk) {
  const Sliding& window = s.problem.window;
  Field f = {{},
             int(s.rows(chunk.count)),
             int(s.rows(chunk.first)),
             int(chunk.first / window.out_pixels()),
             int(window.taps()),
             int(s.deformable_groups),
             int(s.problem.in_channels),
             int(s.per_group()),
             int(s.per_deformable_group()),
             s.offset.data<float>(kNhwc),
             data_or_null<float>(s.mask, kNhwc)};
  for (int i = 0; i < window.rank; ++i) {
    const Sliding::Axis& a = window.axes[3 - window.rank + i];
    f.axes[i] = {int(a.in),
                 int(a.out),
                 int(a.kernel),
                 int(a.stride),
                 int(a.padding),
                 int(a.dilation),
                 int(strides_of(s.x.shape(), kNhwc)[2 + i])};
  }
  return f;
}

}  // namespace

Tensor rows_by_cell_cuda(const Sampling& s, Patches::Chunk chunk) {
  // Sorting pays for rows of a few sectors, and patches that fill the card.
  constexpr int64_t kNarrowest = 32, kFewestValues = 1 << 23;
  const Sliding& window = s.problem.window;
  const int64_t narrow = std::min(s.per_group(), s.per_deformable_group());
  const int64_t wide = std::max(s.per_group(), s.per_deformable_group());
  const int64_t rows = s.rows(chunk.count), values = rows * s.per_deformable_group();
  int64_t per_sample = s.deformable_groups;
  for (int i = 3 - window.rank; i < 3; ++i) per_sample *= window.axes[i].in + 3;
  if (!may_tune(s.x) || narrow < kNarrowest || narrow % V != 0 || wide % narrow != 0 ||
      values < kFewestValues ||
      std::max({per_sample * window.batch, s.x.numel(), s.offset.numel(), values}) > 1 << 30)
    return {};

  const Device device = s.x.device();
  const Field f = field_of(s, chunk);
  const int64_t samples = ceil_div(chunk.first + chunk.count, window.out_pixels()) - f.first_sample;
  const auto bins = static_cast<int>(samples * per_sample);
  int64_t all_levels = level_size(1);
  for (int n = bins; n > 1; n = (n + 31) / 32) all_levels += level_size(n);
  const Tensor counts = zeros({all_levels}, {device, DType::i32});
  const Tensor scratch = empty({rows, 2}, counts.options());
  Tensor order = empty({rows}, counts.options());
  int* starts = counts.mutable_data<int>();
  auto* ranks = static_cast<int2*>(scratch.mutable_bytes());
  const KernelShape by_row = {ceil_div(rows, kThreads), kThreads};
  launch_kernel("deform_conv", device, window.rank == 2 ? rank_rows<2> : rank_rows<3>, by_row, f,
                starts, ranks);
  int* level = starts;
  for (int n = bins; n > 1; level += level_size(n), n = (n + 31) / 32) {
    launch_kernel("deform_conv", device, scan_level, {level_size(n) / kThreads, kThreads}, level,
                  level + level_size(n));
  }
  launch_kernel("deform_conv", device, place_rows, by_row, f.rows, bins, starts, ranks,
                order.mutable_data<int>());
  return order;
}

void sample_by_cell_cuda(const Sampling& s, Patches::Chunk chunk, const Tensor& order,
                         const Tensor& patches, const SamplingGradients* gradients) {
  const bool is_backward = gradients != nullptr;
  const SamplingGradients to = is_backward ? *gradients : SamplingGradients{};
  const auto packs = static_cast<int>(s.per_deformable_group() / V);
  const int slices = (packs + 31) / 32, lanes = (packs + slices - 1) / slices;
  const int teams = std::min(32 / lanes, kMostTeams);
  for (const Tensor& sums : {to.doffset, to.dmask})
    if (sums.defined() && slices > 1 && chunk.first == 0) sums.fill(0);
  dispatch_tuned(s.x.dtype(), [&]<class T>() {
    constexpr std::array kKernels = {sample_by_cell<T, 2, false>, sample_by_cell<T, 2, true>,
                                     sample_by_cell<T, 3, false>, sample_by_cell<T, 3, true>};
    launch_kernel(
        is_backward ? "deform_conv.by_cell.backward" : "deform_conv.by_cell", patches.device(),
        kKernels[2 * (s.problem.window.rank - 2) + is_backward],
        {ceil_div(ceil_div(order.numel(), teams * kRun) * slices, kWarps), kThreads},
        field_of(s, chunk),
        Sweep<T>{order.data<int>(), slices, lanes, teams, s.x.data<T>(kNhwc),
                 patches.mutable_data<T>(), to.need_patches(), !is_backward || to.dweight.defined(),
                 mutable_data_or_null<float>(to.dx, kNhwc),
                 mutable_data_or_null<float>(to.doffset, kNhwc),
                 mutable_data_or_null<float>(to.dmask, kNhwc)});
  });
}

}  // namespace vt::detail
