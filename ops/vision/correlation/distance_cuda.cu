// Absolute differences are no matrix product. A thread takes four channels of a strip of pixels,
// spaced as the displacements are, so that pixel i and displacement t of a run meet pixel i + t of
// the other map. It loads each of those once. The strips below find them in the L1 cache.
#include <bit>

#include <vistape/ops/support/load_if.h>
#include <vistape/ops/support/tiles.h>
#include <vistape/ops/vision/correlation/problem.h>

namespace vt::detail {
namespace {

constexpr int V = 4, kStripPixels = 4, kRun = 9;
constexpr int kThreads = 128;
using Values = Pack<float, V>;

struct SearchedAxis {
  int size, count, step, first_shift;
  __device__ bool has(int at) const { return unsigned(at) < unsigned(size); }
};

struct Strip {
  int64_t sample;
  int y, x;
};

struct Search {
  SearchedAxis rows, columns;
  int batch, channels, displacements;
  float scale;
  int phases = smaller(columns.step, columns.size);
  int strips_across = phases * int(ceil_div(columns.size, int64_t{kStripPixels} * columns.step));

  static Search of(const CorrelationProblem& p, const Tensor& map, bool of_b) {
    // From b's side the displacements are reversed.
    const auto axis = [&](int64_t size, CorrelationProblem::Search s) {
      return SearchedAxis{int(size), int(s.count), int(s.step),
                          int(of_b ? -s.shift(s.count - 1) : s.shift(0))};
    };
    return {axis(map.size(2), p.rows), axis(map.size(3), p.columns), int(map.size(0)),
            int(map.size(1)),          int(p.displacements()),       float(p.scale)};
  }

  KernelShape shape(int64_t lanes) const {
    return {batch * ceil_div(lanes * rows.size * strips_across, kThreads), kThreads};
  }

  /// The thread's strip, and its lane there. Spare threads get strips to the right of the map.
  __device__ Strip strip(int lanes, int& lane) const {
    int sample = block_index();
    int index = take_coordinate(sample, int(gridDim.x) / batch) * kThreads + thread_index();
    lane = take_coordinate(index, lanes);
    const int y = take_coordinate(index, rows.size);
    return {sample, y,
            index < strips_across ? index / phases * kStripPixels * columns.step + index % phases
                                  : columns.size};
  }

  template <class T>
  __device__ T* at(T* map, const Strip& strip, int width) const {
    return in_register(map +
                       ((strip.sample * rows.size + strip.y) * columns.size + strip.x) * width);
  }
  __device__ bool has(const Strip& strip, int i) const {
    return rows.has(strip.y) && columns.has(strip.x + i * columns.step);
  }

  template <int kCount, class T>
  __device__ void read(const T* map, const Strip& strip, Values (&values)[kCount]) const {
    map = at(map, strip, channels);
    VT_UNROLL
    for (int i = 0; i < kCount; ++i, map = in_register(map + int64_t{columns.step} * channels))
      values[i] = load_if<V>(has(strip, i), map, 0);
  }

  /// Calls visit(first displacement, how many are left in its row, the other map's strip).
  template <class Visit>
  __device__ void for_each_run(const Strip& strip, const Visit& visit) const {
    for (int i = 0; i < rows.count; ++i) {
      for (int j = 0; j < columns.count; j += kRun) {
        visit(i * columns.count + j, columns.count - j,
              Strip{strip.sample, strip.y + rows.first_shift + i * rows.step,
                    strip.x + columns.first_shift + j * columns.step});
      }
    }
  }
};

// Lanes that differ in `bit` swap a term each: the lower gets the sum of their first terms, and the
// higher that of their second.
__device__ float sum_of_one(float first, float second, int bit) {
  const bool is_higher = (thread_index() & bit) != 0;
  return (is_higher ? second : first) +
         __shfl_xor_sync(kWholeWarp, is_higher ? first : second, bit);
}

// From 4 to 32 lanes share a strip's channels, and the first four end with the costs of a pixel
// each. With fewer lanes, the strips that run at once would not fit in the cache.
template <class T>
__global__ void __launch_bounds__(kThreads, 3)
    distance_kernel(const __grid_constant__ Search s, int lanes, const T* a, const T* b, T* out) {
  int lane = 0;
  const Strip here = s.strip(lanes, lane);
  T* costs = s.at(out, {here.sample, here.y, here.x + lane * s.columns.step}, s.displacements);
  s.for_each_run(here, [&](int first, int count, const Strip& there) {
    float totals[kRun][kStripPixels] = {};
#pragma unroll 1
    for (int channel = lane * V; channel < s.channels; channel += lanes * V) {
      Values own[kStripPixels], theirs[kStripPixels + kRun - 1];
      s.read(a + channel, here, own);
      s.read(b + channel, there, theirs);
      VT_UNROLL
      for (int k = 0; k < kRun * kStripPixels; ++k) {
        const int t = k / kStripPixels, i = k % kStripPixels;
        for (int c = 0; c < V; ++c) totals[t][i] += fabsf(own[i][c] - theirs[i + t][c]);
      }
    }
    float own[kRun];
    VT_UNROLL
    for (int t = 0; t < kRun; ++t) {
      own[t] = sum_of_one(sum_of_one(totals[t][0], totals[t][1], 1),
                          sum_of_one(totals[t][2], totals[t][3], 1), 2);
    }
    for (int bit = kStripPixels; bit < lanes; bit *= 2)
      for (float& total : own) total += __shfl_xor_sync(kWholeWarp, total, bit);
    T* run = in_register(costs + first);
    const int wanted = lane < kStripPixels && s.has(here, lane) ? count : 0;
    VT_UNROLL
    for (int t = 0; t < kRun; ++t)
      if (t < wanted) run[t] = T(own[t] * s.scale);
  });
}

// The costs are stored with the pixels of a.
template <class T, bool kOfB>
__global__ void __launch_bounds__(kThreads, 3)
    distance_gradient_kernel(const __grid_constant__ Search s, const T* mine, const T* other,
                             const T* dy, T* gradient) {
  int lane = 0;
  const Strip here = s.strip(s.channels / V, lane);
  Values own[kStripPixels], sums[kStripPixels] = {};
  s.read(mine + lane * V, here, own);
  s.for_each_run(here, [&](int first, int count, const Strip& there) {
    Values theirs[kStripPixels + kRun - 1];
    s.read(other + lane * V, there, theirs);
    const Strip of_a = kOfB ? there : here;
    const T* given = s.at(dy + (kOfB ? s.displacements - 1 - first : first), of_a, s.displacements);
    VT_UNROLL
    for (int pixel = 0; pixel < (kOfB ? kStripPixels + kRun - 1 : kStripPixels); ++pixel) {
      const int wanted = s.has(of_a, pixel) ? count : 0;
      VT_UNROLL
      for (int t = 0; t < kRun; ++t) {
        const int i = kOfB ? pixel - t : pixel;
        if (i < 0 || i >= kStripPixels) continue;
        const float weight = t < wanted ? given[kOfB ? -t : t] : T{};
        for (int c = 0; c < V; ++c) {
          if (own[i][c] > theirs[i + t][c]) sums[i][c] += weight;
          if (own[i][c] < theirs[i + t][c]) sums[i][c] -= weight;
        }
      }
      given = in_register(given + int64_t{s.columns.step} * s.displacements);
    }
  });
  gradient = s.at(gradient + lane * V, here, s.channels);
  VT_UNROLL
  for (int i = 0; i < kStripPixels; ++i)
    if (s.has(here, i)) store(gradient + i * s.columns.step * s.channels, sums[i] * s.scale);
}

}  // namespace

bool distance_cuda_handles(const CorrelationProblem& p, const Tensor& a) {
  if (p.multiply || !may_tune(a)) return false;
  const int64_t reach = larger(p.rows.count * p.rows.step, p.columns.count * p.columns.step);
  return reach < 1 << 24 && p.window.in_pixels() < 1 << 30 &&
         p.channels + p.displacements() < (1 << 30) / p.window.in_pixels();
}

Tensor distance_cuda(std::string_view op, const CorrelationProblem& p, const Tensor& a,
                     const Tensor& b) {
  const Tensor costs = empty(p.output_shape(), a.options(kNhwc));
  const Search search = Search::of(p, a, false);
  const int lanes = clamped(int(std::bit_ceil(unsigned(search.channels / V))), kStripPixels, 32);
  dispatch_tuned(a.dtype(), [&]<class T>() {
    launch_kernel("distance.forward", a.device(), distance_kernel<T>, search.shape(lanes), search,
                  lanes, a.data<T>(kNhwc), b.data<T>(kNhwc), costs.mutable_data<T>(kNhwc));
  });
  return record(op, {a, b}, costs, [=](const Tensor& given, Gradients& grads) {
    const Tensor dy = channels_last(given);
    for (const bool of_b : {false, true}) {
      if (!grads.needed(of_b)) continue;
      const Tensor gradient = empty(a.shape(), a.options(kNhwc));
      dispatch_tuned(a.dtype(), [&]<class T>() {
        launch_kernel("distance.backward", a.device(),
                      of_b ? distance_gradient_kernel<T, true> : distance_gradient_kernel<T, false>,
                      search.shape(search.channels / V), Search::of(p, a, of_b),
                      (of_b ? b : a).data<T>(kNhwc), (of_b ? a : b).data<T>(kNhwc),
                      dy.data<T>(kNhwc), gradient.mutable_data<T>(kNhwc));
      });
      grads.add(of_b, gradient);
    }
  });
}

}  // namespace vt::detail
