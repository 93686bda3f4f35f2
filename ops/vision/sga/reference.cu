// Each of four scans walks along lines of pixels. At pixel p, after q, with the guide's w at p:
//
//   path[p, d] = w0 x[p, d] + w1 path[q, d] + w2 path[q, d - 1] + w3 path[q, d + 1]
//                + w4 max over e of path[q, e]
//
// x[p, d] stands in for a term that does not exist, and y is the largest of the four paths. As each
// pixel needs the one before, a call does a whole line.
#include <vistape/ops/support/op.h>
#include <vistape/ops/vision/sga/scan.h>

namespace vt::detail {
namespace {

// One channel of one line: where it starts in the volumes and in the guide.
struct Line {
  int64_t volume, guide;
  VT_HD Line(const SgaScan& scan, int64_t index) {
    const int64_t n = index / scan.channels / scan.lines;
    const int64_t start =
        scan.first + index / scan.channels % scan.lines * scan.line_stride + index % scan.channels;
    volume = start + n * scan.depth * scan.plane;
    guide = start + n * kSgaWeights * scan.plane;
  }
};

template <class A>
VT_HD int64_t best_disparity(const SgaScan& scan, const A* costs) {
  int64_t best = 0;
  A most = costs[0];
  for (int64_t d = 1; d < scan.depth; ++d) {
    const A cost = costs[d * scan.plane];
    best = cost > most ? d : best;
    most = larger(most, cost);
  }
  return best;
}

// The five values that the guide weights. `last` is the previous pixel's result, or null.
template <class A>
VT_HD void terms_of(const SgaScan& scan, A here, const A* last, int64_t d, int64_t best,
                    A (&terms)[kSgaWeights]) {
  terms[0] = here;
  terms[1] = last ? last[d * scan.plane] : here;
  terms[2] = last && d > 0 ? last[(d - 1) * scan.plane] : here;
  terms[3] = last && d + 1 < scan.depth ? last[(d + 1) * scan.plane] : here;
  terms[4] = last ? last[best * scan.plane] : here;
}

template <class T>
struct Aggregate {
  using A = Compute<T>;
  SgaScan scan;
  const T *x, *guide;
  A* path;

  VT_HD void operator()(int64_t index) const {
    const Line line(scan, index);
    for (int64_t step = 0; step < scan.steps; ++step) {
      const int64_t at = line.volume + step * scan.step_stride;
      const A* last = step > 0 ? path + at - scan.step_stride : nullptr;
      const int64_t best = last ? best_disparity(scan, last) : 0;
      A weights[kSgaWeights];
      for (int k = 0; k < kSgaWeights; ++k)
        weights[k] = guide[line.guide + step * scan.step_stride + k * scan.plane];
      for (int64_t d = 0; d < scan.depth; ++d) {
        A terms[kSgaWeights];
        terms_of<A>(scan, x[at + d * scan.plane], last, d, best, terms);
        A total = 0;
        for (int k = 0; k < kSgaWeights; ++k) total += weights[k] * terms[k];
        path[at + d * scan.plane] = total;
      }
    }
  }
};

template <class A>
struct KeepBest {
  const A* path;
  A* best;
  uint8_t* winner;
  int direction;
  VT_HD void operator()(int64_t i) const {
    const bool wins = direction == 0 || path[i] > best[i] || path[i] != path[i];
    best[i] = wins ? path[i] : best[i];
    winner[i] = wins ? static_cast<uint8_t>(direction) : winner[i];
  }
};

// Walks a line backwards. A pixel's result is no longer needed once the next pixel is done, so its
// gradient takes its place in `path`.
template <class T>
struct AggregateBackward {
  using A = Compute<T>;
  SgaScan scan;
  const T *x, *guide, *dy;
  const uint8_t* winner;
  A *path, *dx;
  T* dguide;

  VT_HD void operator()(int64_t index) const {
    const Line line(scan, index);
    const int64_t plane = scan.plane;
    A next_weights[kSgaWeights] = {};
    A next_total = 0;
    int64_t best_here = 0;
    for (int64_t step = scan.steps - 1; step >= 0; --step) {
      const int64_t at = line.volume + step * scan.step_stride;
      const int64_t guide_at = line.guide + step * scan.step_stride;
      const A* last = step > 0 ? path + at - scan.step_stride : nullptr;
      const A* next = step + 1 < scan.steps ? path + at + scan.step_stride : nullptr;
      const int64_t best = last ? best_disparity(scan, last) : 0;
      A weights[kSgaWeights];
      for (int k = 0; k < kSgaWeights; ++k) weights[k] = guide[guide_at + k * plane];
      A dweights[kSgaWeights] = {};
      A total = 0;
      for (int64_t d = 0; d < scan.depth; ++d) {
        const int64_t i = at + d * plane;
        A dpath = winner[i] == scan.direction ? A(dy[i]) : 0;
        if (next) {
          dpath += next_weights[1] * next[d * plane] +
                   (d == best_here ? next_weights[4] * next_total : 0);
          if (d + 1 < scan.depth) dpath += next_weights[2] * next[(d + 1) * plane];
          if (d > 0) dpath += next_weights[3] * next[(d - 1) * plane];
        }
        A terms[kSgaWeights];
        terms_of<A>(scan, x[i], last, d, best, terms);
        for (int k = 0; k < kSgaWeights; ++k) dweights[k] += dpath * terms[k];
        const A stand_ins = (last ? 0 : weights[1] + weights[4]) +
                            (last && d > 0 ? 0 : weights[2]) +
                            (last && d + 1 < scan.depth ? 0 : weights[3]);
        dx[i] += dpath * (weights[0] + stand_ins);
        path[i] = dpath;
        total += dpath;
      }
      for (int k = 0; k < kSgaWeights; ++k) {
        dguide[guide_at + k * plane] = T(dweights[k]);
        next_weights[k] = weights[k];
      }
      next_total = total;
      best_here = best;
    }
  }
};

int64_t count_lines(const SgaScan& scan) { return scan.batch * scan.lines * scan.channels; }

template <class T>
void aggregate(const SgaScan& scan, const Tensor& x, const Tensor& guide, const Tensor& path) {
  launch(x.device(), count_lines(scan),
         Aggregate<T>{scan, x.data<T>(kNhwc), guide.data<T>(kNhwc),
                      path.mutable_data<Compute<T>>(kNhwc)},
         8 * scan.steps * scan.depth);
}

// Computes each path again: that is one volume of scratch, where saving them would keep four.
void differentiate(const Tensor& x, const SgaGuides& guides, const Tensor& winners,
                   const Tensor& dy, Gradients& grads) {
  const Tensor dx = zeros(x.shape(), x.options(compute_dtype(x.dtype()), kNhwc));
  for (int direction = 0; direction < 4; ++direction) {
    if (!grads.needed(0) && !grads.needed(1 + direction)) continue;
    const SgaScan scan = SgaScan::of(x.shape(), direction);
    const Tensor& guide = guides[direction];
    const Tensor path = empty(x.shape(), dx.options(kNhwc));
    const Tensor dguide = empty(guide.shape(), x.options(kNhwc));
    dispatch_float("sga", x.dtype(), [&]<class T>() {
      using A = Compute<T>;
      aggregate<T>(scan, x, guide, path);
      launch(x.device(), count_lines(scan),
             AggregateBackward<T>{scan, x.data<T>(kNhwc), guide.data<T>(kNhwc), dy.data<T>(kNhwc),
                                  winners.data<uint8_t>(kNhwc), path.mutable_data<A>(kNhwc),
                                  dx.mutable_data<A>(kNhwc), dguide.mutable_data<T>(kNhwc)},
             16 * scan.steps * scan.depth);
    });
    grads.add(1 + direction, dguide);
  }
  grads.add(0, dx);
}

}  // namespace

SgaResult sga_reference(const Tensor& x, const SgaGuides& guides) {
  const Tensor best = empty(x.shape(), x.options(compute_dtype(x.dtype()), kNhwc));
  const Tensor winners = empty(x.shape(), x.options(DType::u8, kNhwc));
  const Tensor path = empty(x.shape(), best.options(kNhwc));
  dispatch_float("sga", x.dtype(), [&]<class T>() {
    using A = Compute<T>;
    for (int direction = 0; direction < 4; ++direction) {
      aggregate<T>(SgaScan::of(x.shape(), direction), x, guides[direction], path);
      launch(x.device(), x.numel(),
             KeepBest<A>{path.data<A>(kNhwc), best.mutable_data<A>(kNhwc),
                         winners.mutable_data<uint8_t>(kNhwc), direction});
    }
  });
  return {converted(best, x.dtype()), [=](const Tensor& dy, Gradients& grads) {
            differentiate(x, guides, winners, channels_last(dy), grads);
          }};
}

}  // namespace vt::detail
