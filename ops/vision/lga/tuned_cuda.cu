// A thread keeps the filters of two neighbouring pixels in registers and walks the disparities. The
// block's tile of each plane, with its halo, passes through shared memory, and each pair of values
// read from there serves ten products. The halo is zero outside the volume: what stray taps read is
// instead added to the centre weight. The gradient of x is the same kernel with the neighbours'
// weights, and the filters' gradient keeps sums where the weights were.
//
// Registers hold 5x5 taps for each disparity step, so a wider filter takes a walk for each patch.
#include <vistape/ops/layout.h>
#include <vistape/ops/support/tiles.h>
#include <vistape/ops/vision/lga/problem.h>

namespace vt::detail {
namespace {

constexpr int kWidth = 32;
constexpr int kHeight = 8;
constexpr int kThreads = kWidth / 2 * kHeight;
constexpr int kPlanes = 6;  // Between barriers.
constexpr int kWidestPatch = 5;
constexpr int kPlanesToStart = 25;  // What a block could walk while it loads its filters.

using Two = Pack<float, 2>;

// A kernel for radius 0 takes any. In the others, the patches fold away.
template <int kRadius>
constexpr int kSideOf = kRadius == 1 ? 3 : kWidestPatch;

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
    place = in_register(place);
    return in_register(place + step * per_step);
  }
};

constexpr int kMostLoads = 4;  // Of a thread, for a plane.
using Tiles = Two[2][kPlanes][kMostLoads * kThreads / 2];

// A thread's two pixels, through the planes from `from` up to `until`.
struct Columns {
  int depth, height, width, plane, left, top, x, y;
  int from = 0, until = depth;
  int64_t sample;

  __device__ Columns(const LgaVolume& v, int tile)
      : depth(static_cast<int>(v.depth)),
        height(static_cast<int>(v.height)),
        width(static_cast<int>(v.width)),
        plane(height * width) {
    left = take_coordinate(tile, (width + kWidth - 1) / kWidth) * kWidth;
    top = take_coordinate(tile, (height + kHeight - 1) / kHeight) * kHeight;
    sample = tile;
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
  __device__ Two read(const T* pair) const {
    return {exists(0) ? float(pair[0]) : 0, exists(1) ? float(pair[1]) : 0};
  }
  template <class T>
  __device__ void write(T* to, const Two& values, bool wanted = true) const {
    if (wanted && exists(0)) to[0] = T(values[0]);
    if (wanted && exists(1)) to[1] = T(values[1]);
  }

  /// Calls visit(d, its place in the round, values) for each plane, where values[tap] is what
  /// a tap of the patch reads. prepare(d) is called a round ahead, to start loads for the planes
  /// from d on.
  template <int kSide, class T, class Prepare, class Visit>
  VT_DEVICE void walk(const Patch<kSide>& patch, const T* volume, const Prepare& prepare,
                      const Visit& visit) const {
    constexpr int kPitch = kWidth + kSide - 1;
    constexpr int kHalo = kPitch * (kHeight + kSide - 1);
    constexpr int kLoads = (kHalo + kThreads - 1) / kThreads;
    static_assert(kLoads <= kMostLoads);
    Tiles& tiles = *dynamic_shared<Tiles>();
    // Loads without a condition take fewer instructions, so absent cells read the tile's corner.
    const T* sources[kLoads];
    bool present[kLoads];
    for (int i = 0; i < kLoads; ++i) {
      const int cell = i * kThreads + thread_index();
      const int row = top + patch.top + cell / kPitch;
      const int column = left + patch.left + cell % kPitch;
      present[i] = cell < kHalo && has(row, column);
      sources[i] = in_register(volume + sample * depth * plane +
                               (present[i] ? row * width + column : top * width + left));
    }
    T coming[kPlanes][kLoads];
    const auto request = [&](int first) {
      VT_UNROLL
      for (int i = 0; i < kPlanes * kLoads; ++i) {
        const int d = smaller(first + i / kLoads, until - 1);
        coming[i / kLoads][i % kLoads] = sources[i % kLoads][d * plane];
      }
      prepare(first);
    };
    const auto cell = [&](int which, int i) -> float& {
      return reinterpret_cast<float*>(
          tiles[which][i / kLoads])[i % kLoads * kThreads + thread_index()];
    };
    request(from);
    __syncthreads();
    for (int i = 0; i < kPlanes * kLoads; ++i) cell(0, i) = cell(1, i) = 0;
    for (int first = from, which = 0; first < until; first += kPlanes, which ^= 1) {
      for (int i = 0; i < kPlanes * kLoads; ++i)
        if (present[i % kLoads]) cell(which, i) = coming[i / kLoads][i % kLoads];
      __syncthreads();
      request(first + kPlanes);
      const auto visit_plane = [&](int i) {
        const Two* corner = tiles[which][i] + ((y - top) * kPitch + x - left) / 2;
        Two square[kSide * kSide];
        VT_UNROLL
        for (int k = 0; k < 2 * kSide * kSide; ++k) {
          const int tap = k / 2, column = tap % kSide + k % 2;
          const Two pair = corner[tap / kSide * kPitch / 2 + column / 2];
          square[tap][k % 2] = pair[column % 2];
        }
        visit(first + i, i, square);
      };
      // With two warps to a scheduler, only unrolling hides the start and the end of a plane.
      if (first + kPlanes <= until) {
        VT_UNROLL
        for (int i = 0; i < kPlanes; ++i) visit_plane(i);
      } else {
#pragma unroll 1
        for (int i = 0; i < until - first; ++i) visit_plane(i);
      }
    }
  }
};

// Gives the output's planes from `begin` up to `end`.
template <int kSide, bool kTransposed, class T>
VT_DEVICE void filter(Columns at, int radius, int begin, int end, const T* in, const T* filters,
                      T* out) {
  constexpr int kTaps = Patch<kSide>::kTaps;
  at.from = larger(begin - 1, 0);
  at.until = smaller(end + 1, at.depth);
  out = in_register(out + at.start(at.depth));
  const int patches = Patch<kSide>::count(radius);

  Two stray = {};
  for (int index = patches - 1; index >= 0; --index) {
    const Patch<kSide> patch(radius, index);
    Two weights[3][kTaps];
    Two landing[3] = {};  // For each disparity step, the sum of the taps inside the plane.
    auto own_taps = at.taps_of(filters, patch);
    auto mirrored_taps = at.mirrored_taps_of(filters, patch);
    const uint32_t wanted[2] = {at.exists(0) ? patch.own_taps() : 0,
                                at.exists(1) ? patch.own_taps() : 0};
    const uint32_t inside[2] = {at.taps_inside(0, patch), at.taps_inside(1, patch)};
    VT_UNROLL
    for (int k = 0; k < 3 * kTaps; ++k) {
      const int tap = k / 3, step = k % 3;
      const T* own = own_taps.next(tap, step);
      const T* mirrored = kTransposed ? mirrored_taps.next(tap, step) : nullptr;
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
    for (int k = 0; k < 2 * kTaps; ++k)
      weights[1][k / 2][k % 2] += index == 0 && k / 2 == patch.centre() ? stray[k % 2] : 0;

    // Only this thread adds to its pixels, so the order is fixed; an atomic saves it the wait.
    const auto finish = [&](int d, const Two& sums) {
      T* to = in_register(out + d * at.plane);
      if (index == patches - 1) return at.write(to, sums, d >= begin);
      if (d < begin) return;
      if (at.exists(0)) atomicAdd(reinterpret_cast<float*>(to), sums[0]);
      if (at.exists(1)) atomicAdd(reinterpret_cast<float*>(to) + 1, sums[1]);
    };
    const T* centres = in + at.start(at.depth);
    const Two past_the_end = landing[2] * at.read(centres + (at.depth - 1) * at.plane);
    Two previous = {};
    Two current = landing[0] * at.read(centres);
    const auto visit = [&](int d, int, const Two* values) {
      Two next = {};
      for (int tap = 0; tap < kTaps; ++tap) {
        previous += weights[2][tap] * values[tap];
        current += weights[1][tap] * values[tap];
        next += weights[0][tap] * values[tap];
      }
      finish(d - 1, previous);
      previous = current;
      current = next;
    };
    at.walk(
        patch, in, [](int) {}, visit);
    previous += past_the_end;
    if (end == at.depth) finish(end - 1, previous);
  }
}

template <int kSide, class T>
VT_DEVICE void filter_gradient(const Columns& at, int radius, const T* x, const T* dy,
                               T* dfilters) {
  constexpr int kTaps = Patch<kSide>::kTaps;
  __shared__ Two arrived[kPlanes][kThreads];
  dy = in_register(dy + at.start(at.depth));
  const auto centre_at = [&](int d) {
    return at.read(dy + d * at.plane) * at.read(x + at.start(at.depth) + d * at.plane);
  };
  const Two past_the_end[3] = {centre_at(0), {}, centre_at(at.depth - 1)};

  Two centre = {};
  for (int index = 0; index < Patch<kSide>::count(radius); ++index) {
    const Patch<kSide> patch(radius, index);
    Two sums[3][kTaps] = {};
    Two previous = {};
    Two current = at.read(dy);
    T coming[kPlanes][2] = {};
    const auto prepare = [&](int first) {
      VT_UNROLL
      for (int i = 0; i < kPlanes; ++i) {
        arrived[i][thread_index()] = {coming[i][0], coming[i][1]};
        const T* given = dy + smaller(first + i + 1, at.depth - 1) * at.plane;
        if (at.exists(0)) coming[i][0] = given[0];
        if (at.exists(1)) coming[i][1] = given[1];
      }
    };
    at.walk(patch, x, prepare, [&](int d, int in_round, const Two* values) {
      const Two next = d + 1 < at.depth ? arrived[in_round][thread_index()] : Two{};
      for (int tap = 0; tap < kTaps; ++tap) {
        sums[2][tap] += previous * values[tap];
        sums[1][tap] += current * values[tap];
        sums[0][tap] += next * values[tap];
      }
      previous = current;
      current = next;
    });

    for (int k = 0; k < 2 * kTaps; ++k)
      centre[k % 2] += index == 0 && k / 2 == patch.centre() ? sums[1][k / 2][k % 2] : 0;
    auto taps = at.taps_of(dfilters, patch);
    const uint32_t inside[2] = {at.taps_inside(0, patch), at.taps_inside(1, patch)};
    VT_UNROLL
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

// The first blocks find the filters' gradient, and the rest filter. Those from `whole` on would
// leave most of the card idle, so their tiles are cut into parts by depth.
struct Shares {
  int of_filters, whole, parts;
};

template <class T, int kRadius, bool kBackward>
__global__ void __launch_bounds__(kThreads, kRadius == 1 ? 4 : 2)
    lga_kernel(LgaVolume v, Shares shares, const T* in, const T* filters, T* out, const T* x,
               T* dfilters) {
  const int radius = kRadius > 0 ? kRadius : v.radius;
  if (kBackward && block_index() < shares.of_filters)
    return filter_gradient<kSideOf<kRadius>>(Columns(v, block_index()), radius, x, in, dfilters);
  int beyond = block_index() - shares.whole;
  const int parts = beyond < 0 ? 1 : shares.parts, part = take_coordinate(beyond, parts);
  const Columns at(v, shares.whole + beyond - shares.of_filters);
  filter<kSideOf<kRadius>, kBackward>(at, radius, at.depth * part / parts,
                                      at.depth * (part + 1) / parts, in, filters, out);
}

// Backward, `in` is dy and `out` is dx, and a gradient that is undefined is not wanted.
template <bool kBackward>
void run(const LgaVolume& v, const Tensor& in, const Tensor& filters, const Tensor& out,
         const Tensor& x = {}, const Tensor& dfilters = {}) {
  dispatch_tuned(in.dtype(), [&]<class T>() {
    constexpr int kWide = std::is_same_v<T, float> ? 0 : 2;  // bf16 comes with no wider filter.
    const auto kernel = std::array{lga_kernel<T, 1, kBackward>, lga_kernel<T, 2, kBackward>,
                                   lga_kernel<T, kWide, kBackward>}[smaller(v.radius, 3) - 1];
    const int64_t tiles = v.count * ceil_div(v.height, kHeight) * ceil_div(v.width, kWidth);
    const int64_t all = tiles * (out.defined() + dfilters.defined());
    const int64_t resident = resident_blocks(in.device(), kernel, kThreads, sizeof(Tiles));
    const int64_t last = out.defined() ? smaller(all % resident, tiles) : 0;
    const auto cost = [&](int parts) {
      return ceil_div(all % resident + last * (parts - 1), resident) *
             (ceil_div(v.depth, parts) + kPlanesToStart);
    };
    int parts = 1;
    for (int more = 2; more <= smaller<int64_t>(8, v.depth / kPlanes); ++more)
      if (cost(more) < cost(parts)) parts = more;
    launch_kernel(kBackward ? "lga.backward" : "lga.forward", in.device(), kernel,
                  {all + last * (parts - 1), kThreads, sizeof(Tiles)}, v,
                  Shares{dfilters.defined() ? int(tiles) : 0, int(all - last), parts}, in.data<T>(),
                  filters.data<T>(), mutable_data_or_null<T>(out), data_or_null<T>(x),
                  mutable_data_or_null<T>(dfilters));
  });
}

}  // namespace

bool lga_cuda_handles(const LgaVolume& v, const Tensor& x) {
  const bool fits_int = larger<int64_t>(v.depth + 2 * kPlanes, v.taps()) * (v.height + kHeight) *
                            (v.width + kWidth) <=
                        INT32_MAX;
  return may_tune(x) && v.radius > 0 && fits_int;
}

Tensor lga_cuda(const LgaVolume& v, const Tensor& x, const Tensor& filters) {
  // Patches add up in the output, which must not round them to bf16 on the way.
  if (x.dtype() == DType::bf16 && v.side() > kWidestPatch)
    return to(lga_cuda(v, to(x, DType::f32), to(filters, DType::f32)), DType::bf16);
  const Tensor y = empty(x.shape(), x.options());
  run<false>(v, x, filters, y);
  return record("lga", {x, filters}, y, [=](const Tensor& dy, Gradients& grads) {
    const Tensor dx = grads.needed(0) ? empty(x.shape(), x.options()) : Tensor();
    const Tensor dfilters = grads.needed(1) ? empty(filters.shape(), x.options()) : Tensor();
    run<true>(v, to(dy, Layout::planar), filters, dx, x, dfilters);
    grads.add(0, dx);
    grads.add(1, dfilters);
  });
}

}  // namespace vt::detail
