// A thread keeps the filters of two neighbouring pixels in registers and walks the disparities. The
// block's tile of each plane, with its halo, passes through shared memory, and each pair of values
// read from there serves ten products. The halo is zero outside the volume: what stray taps read is
// instead added to the centre weight. The gradient of x is the same kernel with the neighbours'
// weights, and the filters' gradient keeps sums where the weights were.
//
// Registers hold 5x5 taps for each disparity step, so a wider filter takes a walk for each patch.
#include <vistape/ops/support/tiles.h>
#include <vistape/ops/vision/lga/problem.h>

namespace vt::detail {
namespace {

constexpr int kWidth = 32;
constexpr int kHeight = 8;
constexpr int kThreads = kWidth / 2 * kHeight;
constexpr int kPlanes = 6;  // Between barriers.
constexpr int kWidestPatch = 5;

using Two = Pack<float, 2>;

// A square of a filter's taps. The last ones along an axis overlap those before them, so that none
// reads outside the filter. Patch 0 has the centre.
template <int kSide>
struct Patch {
  static constexpr int kTaps = kSide * kSide;
  int side, top, left;        // Of the filter; and of tap 0, from the pixel.
  int old_rows, old_columns;  // Those that belong to another patch.

  __device__ static int along(int radius) { return (2 * radius + kSide) / kSide; }
  __device__ static int count(int radius) { return along(radius) * along(radius); }

  __device__ Patch(int radius, int index) : side(2 * radius + 1) {
    const auto start = [&](int i) { return (i + radius / kSide) % along(radius) * kSide - radius; };
    const int row = start(index / along(radius));
    const int column = start(index % along(radius));
    top = smaller(row, radius + 1 - kSide);
    left = smaller(column, radius + 1 - kSide);
    old_rows = row - top;
    old_columns = column - left;
  }

  /// A bit for each tap in a range of rows and one of columns.
  __device__ static uint32_t taps_in(int row, int end_row, int column, int end_column) {
    constexpr uint32_t kEachRow = ((1U << kTaps) - 1) / ((1U << kSide) - 1);
    return bits_from(row * kSide, end_row * kSide, kTaps) &
           bits_from(column, end_column, kSide) * kEachRow;
  }
  __device__ uint32_t own_taps() const { return taps_in(old_rows, kSide, old_columns, kSide); }
  __device__ int centre() const { return -top * kSide - left; }
  __device__ int first_channel() const { return (side / 2 + top) * side + side / 2 + left; }
};

// A patch's taps in memory, which are visited by tap and then by disparity step.
template <class T, int kSide>
struct Taps {
  T* place;
  int per_step, per_row, per_column;

  __device__ T* next(int tap, int step) {
    if (tap > 0 && step == 0)
      place += tap % kSide > 0 ? per_column : per_row - (kSide - 1) * per_column;
    place = anchored(place);
    return anchored(place + step * per_step);
  }
};

// A thread's two pixels, through all planes.
struct Columns {
  int depth, height, width, plane, left, top, x, y;
  int64_t sample;

  __device__ explicit Columns(const LgaVolume& v)
      : depth(static_cast<int>(v.depth)),
        height(static_cast<int>(v.height)),
        width(static_cast<int>(v.width)),
        plane(height * width) {
    int index = block_index();
    left = take_coordinate(index, (width + kWidth - 1) / kWidth) * kWidth;
    top = take_coordinate(index, (height + kHeight - 1) / kHeight) * kHeight;
    sample = index;
    x = left + 2 * thread_index() % kWidth;
    y = top + 2 * thread_index() / kWidth;
  }

  __device__ bool has(int row, int column) const {
    return row >= 0 && row < height && column >= 0 && column < width;
  }
  __device__ bool exists(int pixel) const { return has(y, x + pixel); }
  template <int kSide>
  __device__ uint32_t taps_inside(int pixel, const Patch<kSide>& patch) const {
    const int row = y + patch.top, column = x + pixel + patch.left;
    return patch.taps_in(-row, height - row, -column, width - column);
  }
  __device__ int64_t start(int planes) const { return sample * planes * plane + y * width + x; }

  template <class T, int kSide>
  __device__ Taps<T, kSide> taps_of(T* filters, const Patch<kSide>& patch) const {
    const int side = patch.side;
    return {filters + start(3 * side * side) + patch.first_channel() * plane, side * side * plane,
            side * plane, plane};
  }
  /// The taps of the neighbours that point back at the pixel.
  template <class T, int kSide>
  __device__ Taps<T, kSide> mirrored_taps_of(T* filters, const Patch<kSide>& patch) const {
    const int side = patch.side, last = 3 * side * side - 1;
    return {filters + start(last + 1) + (last - patch.first_channel()) * plane + patch.top * width +
                patch.left,
            -side * side * plane, width - side * plane, 1 - plane};
  }

  template <class T>
  __device__ Two read(const T* from) const {
    return {exists(0) ? float(from[0]) : 0, exists(1) ? float(from[1]) : 0};
  }
  template <class T>
  __device__ void write(T* to, const Two& values) const {
    if (exists(0)) to[0] = T(values[0]);
    if (exists(1)) to[1] = T(values[1]);
  }

  /// Calls visit(d, d % kPlanes, value) for each plane, where value(pixel, tap) is what a tap of
  /// the patch reads. prepare(d) is called a round ahead, to start loads for the planes from d on.
  template <int kSide, class T, class Prepare, class Visit>
  __device__ __forceinline__ void walk(const Patch<kSide>& patch, const T* volume,
                                       const Prepare& prepare, const Visit& visit) const {
    constexpr int kPitch = kWidth + kSide - 1;
    constexpr int kHalo = kPitch * (kHeight + kSide - 1);
    constexpr int kLoads = (kHalo + kThreads - 1) / kThreads;
    __shared__ Two tiles[2][kPlanes][kLoads * kThreads / 2];
    const T* sources[kLoads];
    bool present[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int cell = i * kThreads + thread_index();
      const int row = top + patch.top + cell / kPitch;
      const int column = left + patch.left + cell % kPitch;
      present[i] = cell < kHalo && has(row, column);
      sources[i] = anchored(volume + (sample * depth * height + row) * width + column);
    }
    T coming[kPlanes][kLoads] = {};
    const auto request = [&](int first) {
#pragma unroll
      for (int i = 0; i < kPlanes * kLoads; ++i) {
        const int d = smaller(first + i / kLoads, depth - 1);
        if (present[i % kLoads]) coming[i / kLoads][i % kLoads] = sources[i % kLoads][d * plane];
      }
      prepare(first);
    };
    request(0);
    __syncthreads();
    for (int first = 0, which = 0; first < depth; first += kPlanes, which ^= 1) {
#pragma unroll
      for (int i = 0; i < kPlanes * kLoads; ++i) {
        reinterpret_cast<float*>(tiles[which][i / kLoads])[i % kLoads * kThreads + thread_index()] =
            coming[i / kLoads][i % kLoads];
      }
      __syncthreads();
      request(first + kPlanes);
      const auto visit_plane = [&](int i) {
        const Two* corner = tiles[which][i] + ((y - top) * kPitch + x - left) / 2;
        Two square[kSide][kSide / 2 + 1];
#pragma unroll
        for (int row = 0; row < kSide; ++row) {
#pragma unroll
          for (int k = 0; k <= kSide / 2; ++k) square[row][k] = corner[row * kPitch / 2 + k];
        }
        visit(first + i, i, [&](int pixel, int tap) {
          const int column = tap % kSide + pixel;
          return square[tap / kSide][column / 2][column % 2];
        });
      };
#pragma unroll 1
      for (int i = 0; i < smaller(kPlanes, depth - first); ++i) visit_plane(i);
    }
  }
};

template <class T, int kSide, bool kTransposed>
__global__ void __launch_bounds__(kThreads, kSide == kWidestPatch ? 2 : 4)
    filter_kernel(LgaVolume v, const T* in, const T* filters, T* out) {
  constexpr int kTaps = Patch<kSide>::kTaps;
  if (kSide < kWidestPatch) v.radius = kSide / 2;  // Known, so the patches fold away.
  const Columns at(v);
  out = anchored(out + at.start(at.depth));
  const int patches = Patch<kSide>::count(v.radius);

  Two stray = {};
  for (int index = patches - 1; index >= 0; --index) {
    const Patch<kSide> patch(v.radius, index);
    Two weights[3][kTaps];
    Two landing[3] = {};  // For each disparity step, the sum of the taps inside the plane.
    auto own_taps = at.taps_of(filters, patch);
    auto mirrored_taps = at.mirrored_taps_of(filters, patch);
    const uint32_t wanted[2] = {at.exists(0) ? patch.own_taps() : 0,
                                at.exists(1) ? patch.own_taps() : 0};
    const uint32_t inside[2] = {at.taps_inside(0, patch), at.taps_inside(1, patch)};
#pragma unroll
    for (int k = 0; k < 3 * kTaps; ++k) {
      const int tap = k / 3, step = k % 3;
      const T* own = own_taps.next(tap, step);
      const T* mirrored = kTransposed ? mirrored_taps.next(tap, step) : nullptr;
#pragma unroll
      for (int pixel = 0; pixel < 2; ++pixel) {
        float& weight = weights[step][tap][pixel];
        weight = has_bit(wanted[pixel], tap) ? own[pixel] : T{};
        if (has_bit(inside[pixel], tap)) {
          landing[step][pixel] += weight;
        } else {
          stray[pixel] += weight;
        }
        if (kTransposed)
          weight = has_bit(wanted[pixel] & inside[pixel], tap) ? mirrored[pixel] : T{};
      }
    }
#pragma unroll
    for (int k = 0; k < 2 * kTaps; ++k)
      weights[1][k / 2][k % 2] += index == 0 && k / 2 == patch.centre() ? stray[k % 2] : 0;

    // Only this thread adds to its pixels, so the order is fixed; an atomic saves it the wait.
    const auto finish = [&](int d, const Two& sums) {
      T* to = out + d * at.plane;
      if (!std::is_same_v<T, float> || index == patches - 1) return at.write(to, sums);
      if (at.exists(0)) atomicAdd(reinterpret_cast<float*>(to), sums[0]);
      if (at.exists(1)) atomicAdd(reinterpret_cast<float*>(to) + 1, sums[1]);
    };
    const T* centres = in + at.start(at.depth);
    const Two past_the_end = landing[2] * at.read(centres + (at.depth - 1) * at.plane);
    Two previous = {};
    Two current = landing[0] * at.read(centres);
    at.walk(
        patch, in, [](int) {},
        [&](int d, int, const auto& value) {
          Two next = {};
#pragma unroll
          for (int k = 0; k < 2 * kTaps; ++k) {
            const int tap = k / 2, pixel = k % 2;
            previous[pixel] += weights[2][tap][pixel] * value(pixel, tap);
            current[pixel] += weights[1][tap][pixel] * value(pixel, tap);
            next[pixel] += weights[0][tap][pixel] * value(pixel, tap);
          }
          if (d > 0) finish(d - 1, previous);
          previous = current;
          current = next;
        });
    previous += past_the_end;
    finish(at.depth - 1, previous);
  }
}

template <class T, int kSide>
__global__ void __launch_bounds__(kThreads, kSide == kWidestPatch ? 2 : 4)
    filter_gradient_kernel(LgaVolume v, const T* x, const T* dy, T* dfilters) {
  constexpr int kTaps = Patch<kSide>::kTaps;
  __shared__ Two arrived[kPlanes][kThreads];
  if (kSide < kWidestPatch) v.radius = kSide / 2;  // Known, so the patches fold away.
  const Columns at(v);
  dy = anchored(dy + at.start(at.depth));
  const auto centre_at = [&](int d) {
    return at.read(dy + d * at.plane) * at.read(x + at.start(at.depth) + d * at.plane);
  };
  const Two past_the_end[3] = {centre_at(0), {}, centre_at(at.depth - 1)};

  Two centre = {};
  for (int index = 0; index < Patch<kSide>::count(v.radius); ++index) {
    const Patch<kSide> patch(v.radius, index);
    Two sums[3][kTaps] = {};
    Two previous = {};
    Two current = at.read(dy);
    T coming[kPlanes][2] = {};
    const auto prepare = [&](int first) {
#pragma unroll
      for (int i = 0; i < kPlanes; ++i) {
        arrived[i][thread_index()] = {coming[i][0], coming[i][1]};
        const T* given = dy + smaller(first + i + 1, at.depth - 1) * at.plane;
        if (at.exists(0)) coming[i][0] = given[0];
        if (at.exists(1)) coming[i][1] = given[1];
      }
    };
    at.walk(patch, x, prepare, [&](int d, int in_round, const auto& value) {
      const Two next = d + 1 < at.depth ? arrived[in_round][thread_index()] : Two{};
#pragma unroll
      for (int k = 0; k < 2 * kTaps; ++k) {
        const int tap = k / 2, pixel = k % 2;
        sums[2][tap][pixel] += previous[pixel] * value(pixel, tap);
        sums[1][tap][pixel] += current[pixel] * value(pixel, tap);
        sums[0][tap][pixel] += next[pixel] * value(pixel, tap);
      }
      previous = current;
      current = next;
    });

#pragma unroll
    for (int k = 0; k < 2 * kTaps; ++k)
      centre[k % 2] += index == 0 && k / 2 == patch.centre() ? sums[1][k / 2][k % 2] : 0;
    auto taps = at.taps_of(dfilters, patch);
    const uint32_t inside[2] = {at.taps_inside(0, patch), at.taps_inside(1, patch)};
#pragma unroll
    for (int k = 0; k < 3 * kTaps; ++k) {
      const int tap = k / 3, step = k % 3;
      const auto total = [&](int pixel) {
        return has_bit(inside[pixel], tap) ? sums[step][tap][pixel] + past_the_end[step][pixel]
                                           : centre[pixel];
      };
      // Where patches overlap, both write the same values.
      at.write(taps.next(tap, step), {total(0), total(1)});
    }
  }
}

KernelShape shape_for(const LgaVolume& v) {
  return {v.count * ceil_div(v.height, kHeight) * ceil_div(v.width, kWidth), kThreads};
}

}  // namespace

bool lga_cuda_handles(const LgaVolume& v, const Tensor& x) {
  const bool fits_int = larger<int64_t>(v.depth + 2 * kPlanes, v.taps()) * (v.height + kHeight) *
                            (v.width + kWidth) <=
                        INT32_MAX;
  return may_tune(x) && v.radius > 0 && fits_int;
}

Tensor lga_filter_cuda(const LgaVolume& v, bool transposed, const Tensor& x,
                       const Tensor& filters) {
  // Patches add up in the output, which must not round them to bf16 on the way.
  if (x.dtype() == DType::bf16 && v.side() > kWidestPatch) {
    return converted(
        lga_filter_cuda(v, transposed, converted(x, DType::f32), converted(filters, DType::f32)),
        DType::bf16);
  }
  Tensor y = empty(x.shape(), x.options());
  dispatch_tuned(x.dtype(), [&]<class T>() {
    const auto forward = v.radius == 1 ? filter_kernel<T, 3, false> : filter_kernel<T, 5, false>;
    const auto backward = v.radius == 1 ? filter_kernel<T, 3, true> : filter_kernel<T, 5, true>;
    launch_kernel(transposed ? "lga.backward" : "lga.forward", x.device(),
                  transposed ? backward : forward, shape_for(v), v, x.data<T>(), filters.data<T>(),
                  y.mutable_data<T>());
  });
  return y;
}

Tensor lga_filter_gradient_cuda(const LgaVolume& v, const Tensor& x, const Tensor& dy) {
  Tensor dfilters = empty(x.shape().with(-3, v.taps()), x.options());
  dispatch_tuned(x.dtype(), [&]<class T>() {
    launch_kernel("lga.filters", x.device(),
                  v.radius == 1 ? filter_gradient_kernel<T, 3> : filter_gradient_kernel<T, 5>,
                  shape_for(v), v, x.data<T>(), dy.data<T>(), dfilters.mutable_data<T>());
  });
  return dfilters;
}

}  // namespace vt::detail
