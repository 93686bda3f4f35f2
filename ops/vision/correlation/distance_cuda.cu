// Absolute differences are no matrix product. Threads take the channels in packs, with several
// loads in flight, and neighbouring pixels find most of the other map in the L1 cache.
#include <vistape/ops/support/tiles.h>
#include <vistape/ops/vision/correlation/problem.h>

namespace vt::detail {
namespace {

template <class T>
inline constexpr int kPack = 16 / sizeof(T);

// A pixel's way through the other map, by displacement. From b's side each shift is the opposite.
struct Search {
  int height, width, channels, displacements;
  int row_step, column_step, first_across, last_across;
  int down, across;
  int y = 0, x = 0;

  Search(const CorrelationProblem& p, const Tensor& map, int sign)
      : height(static_cast<int>(map.size(2))),
        width(static_cast<int>(map.size(3))),
        channels(static_cast<int>(map.size(1))),
        displacements(static_cast<int>(p.displacements())),
        row_step(static_cast<int>(sign * p.rows.step)),
        column_step(static_cast<int>(sign * p.columns.step)),
        first_across(static_cast<int>(sign * p.columns.shift(0))),
        last_across(static_cast<int>(sign * p.columns.shift(p.columns.count - 1))),
        down(static_cast<int>(sign * p.rows.shift(0))),
        across(first_across) {}

  VT_HD Search from(int64_t pixel) const {
    Search search = *this;
    search.x = static_cast<int>(pixel % width);
    search.y = static_cast<int>(pixel / width % height);
    return search;
  }
  VT_HD bool inside() const {
    return static_cast<unsigned>(y + down) < static_cast<unsigned>(height) &&
           static_cast<unsigned>(x + across) < static_cast<unsigned>(width);
  }
  VT_HD int pixels_ahead() const { return inside() ? down * width + across : 0; }
  VT_HD void advance() {
    down += across == last_across ? row_step : 0;
    across = across == last_across ? first_across : across + column_step;
  }
};

template <class T>
VT_HD Pack<float, kPack<T>> pack_or_zeros(const T* from, bool present) {
  using Stored = Pack<T, kPack<T>>;
  const Stored stored = present ? *reinterpret_cast<const Stored*>(from) : Stored{};
  return load<kPack<T>>(stored.values);
}

template <class T>
struct Distances {
  static constexpr int kAtOnce = 6;
  Search whole;
  float scale;
  const T *a, *b;
  T* out;

  VT_HD void operator()(int64_t pixel, Lanes lanes) const {
    Search search = whole.from(pixel);
    const T* here = a + pixel * search.channels;
    const T* there = b + pixel * search.channels;
    T* costs = out + pixel * search.displacements;
    for (int first = 0; first < search.displacements; first += kAtOnce) {
      int ahead[kAtOnce];
      bool inside[kAtOnce];
      for (int k = 0; k < kAtOnce; ++k, search.advance()) {
        ahead[k] = search.pixels_ahead() * search.channels;
        inside[k] = search.inside();
      }
      float totals[kAtOnce] = {};
      for (int c = lanes.first * kPack<T>; c < search.channels; c += lanes.count * kPack<T>) {
        const auto own = load<kPack<T>>(here + c);
        for (int k = 0; k < kAtOnce; ++k) {
          const auto difference = own - pack_or_zeros(there + c + ahead[k], inside[k]);
          for (int i = 0; i < kPack<T>; ++i) totals[k] += fabsf(difference[i]);
        }
      }
      for (int k = 0; k < kAtOnce; ++k) {
        const float total = lanes.sum(totals[k]);
        if (lanes.leads() && first + k < search.displacements) costs[first + k] = T(total * scale);
      }
    }
  }
};

// One pack of a map's gradient. The costs are stored with the pixels of a.
template <class T>
struct DistanceGradient {
  Search whole;
  float scale;
  bool of_b;
  const T *mine, *other, *dy;
  T* gradient;

  VT_HD void operator()(int64_t pack) const {
    const int64_t pixel = pack / (whole.channels / kPack<T>);
    Search search = whole.from(pixel);
    const auto own = load<kPack<T>>(mine + pack * kPack<T>);
    const T* there = other + pack * kPack<T>;
    const T* given = dy + pixel * search.displacements;
    const int per_pixel = of_b ? search.displacements : 0;
    Pack<float, kPack<T>> sums = {};
#ifdef __CUDA_ARCH__
#pragma unroll 4
#endif
    for (int k = 0; k < search.displacements; ++k, search.advance()) {
      const int ahead = search.pixels_ahead();
      const auto theirs = pack_or_zeros(there + ahead * search.channels, search.inside());
      const float weight = search.inside() || !of_b ? given[ahead * per_pixel + k] : T{};
      for (int i = 0; i < kPack<T>; ++i) {
        if (own[i] > theirs[i]) sums[i] += weight;
        if (own[i] < theirs[i]) sums[i] -= weight;
      }
    }
    store(gradient + pack * kPack<T>, sums * scale);
  }
};

}  // namespace

bool distance_cuda_handles(const CorrelationProblem& p, const Tensor& a) {
  if (p.multiply || !may_tune(a)) return false;
  const int64_t reach = larger(p.rows.count * p.rows.step, p.columns.count * p.columns.step);
  return reach < 1 << 24 && p.window.in_pixels() < 1 << 30 &&
         p.channels + p.displacements() < (1 << 30) / p.window.in_pixels();
}

Tensor distance_cuda(const CorrelationProblem& p, const Tensor& a, const Tensor& b) {
  Tensor costs = empty(p.output_shape(), a.options(kNhwc));
  dispatch_tuned(a.dtype(), [&]<class T>() {
    launch_rows(a.device(), {a.numel() / a.size(1), a.size(1) / kPack<T>, 1, 8},
                Distances<T>{{p, a, 1},
                             static_cast<float>(p.scale),
                             a.data<T>(kNhwc),
                             b.data<T>(kNhwc),
                             costs.mutable_data<T>(kNhwc)});
  });
  note_kernel("distance.forward");
  return costs;
}

Tensor distance_gradient_cuda(const CorrelationProblem& p, bool of_b, const Tensor& mine,
                              const Tensor& other, const Tensor& dy) {
  Tensor gradient = empty(mine.shape(), mine.options(kNhwc));
  dispatch_tuned(mine.dtype(), [&]<class T>() {
    launch(mine.device(), mine.numel() / kPack<T>,
           DistanceGradient<T>{{p, mine, of_b ? -1 : 1},
                               static_cast<float>(p.scale),
                               of_b,
                               mine.data<T>(kNhwc),
                               other.data<T>(kNhwc),
                               dy.data<T>(kNhwc),
                               gradient.mutable_data<T>(kNhwc)});
  });
  note_kernel("distance.backward");
  return gradient;
}

}  // namespace vt::detail
