#include <vistape/engine/graph.h>
#include <vistape/engine/profiler.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/sga.h>
#include <vistape/ops/sga_scan.h>
#include <vistape/tensor/copy.h>
#include <vistape/tensor/launch.h>

namespace vt {
namespace {

using detail::kLast;
using detail::kSgaWeights;
using detail::SgaScan;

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
        A pull = winner[i] == scan.direction ? A(dy[i]) : 0;
        if (next) {
          pull += next_weights[1] * next[d * plane] +
                  (d == best_here ? next_weights[4] * next_total : 0);
          if (d + 1 < scan.depth) pull += next_weights[2] * next[(d + 1) * plane];
          if (d > 0) pull += next_weights[3] * next[(d - 1) * plane];
        }
        A terms[kSgaWeights];
        terms_of<A>(scan, x[i], last, d, best, terms);
        for (int k = 0; k < kSgaWeights; ++k) dweights[k] += pull * terms[k];
        const A stand_ins = (last ? 0 : weights[1] + weights[4]) +
                            (last && d > 0 ? 0 : weights[2]) +
                            (last && d + 1 < scan.depth ? 0 : weights[3]);
        dx[i] += pull * (weights[0] + stand_ins);
        path[i] = pull;
        total += pull;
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
         Aggregate<T>{scan, x.data<T>(kLast), guide.data<T>(kLast),
                      path.mutable_data<Compute<T>>(kLast)},
         8 * scan.steps * scan.depth);
}

detail::SgaResult best_of_scans(const Tensor& x, const detail::SgaGuides& guides) {
  const Tensor best = empty(x.shape(), x.options(compute_dtype(x.dtype()), kLast));
  const Tensor winners = empty(x.shape(), x.options(DType::u8, kLast));
  const Tensor path = empty(x.shape(), best.options(kLast));
  dispatch_float("sga", x.dtype(), [&]<class T>() {
    using A = Compute<T>;
    for (int direction = 0; direction < 4; ++direction) {
      aggregate<T>(SgaScan::of(x.shape(), direction), x, guides[direction], path);
      launch(x.device(), x.numel(),
             KeepBest<A>{path.data<A>(kLast), best.mutable_data<A>(kLast),
                         winners.mutable_data<uint8_t>(kLast), direction});
    }
  });
  return {best, winners};
}

void reverse_scan(const SgaScan& scan, const detail::SgaReversal& r) {
  if (!r.accumulate) r.dx.fill(0);
  dispatch_float("sga", r.x.dtype(), [&]<class T>() {
    using A = Compute<T>;
    aggregate<T>(scan, r.x, r.guide, r.path);
    launch(
        r.x.device(), count_lines(scan),
        AggregateBackward<T>{scan, r.x.data<T>(kLast), r.guide.data<T>(kLast), r.dy.data<T>(kLast),
                             r.winners.data<uint8_t>(kLast), r.path.mutable_data<A>(kLast),
                             r.dx.mutable_data<A>(kLast), r.dguide.mutable_data<T>(kLast)},
        16 * scan.steps * scan.depth);
  });
}

}  // namespace

Tensor sga(const Tensor& input, const Tensor& down, const Tensor& up, const Tensor& right,
           const Tensor& left) {
  constexpr std::string_view kOp = "sga";
  const ProfileRange range(kOp);
  detail::float_inputs(kOp, {input, down, up, right, left});
  detail::require_rank(kOp, "the volume", input, 5, "[N, C, D, H, W]");
  require(input.size(2) > 0, kOp, "needs at least one disparity, got ", input.shape());
  detail::SgaGuides guides = {down, up, right, left};
  for (Tensor& guide : guides) {
    require(guide.defined(), kOp, "a guide is undefined");
    detail::require_shape(kOp, "each guide", guide, input.shape().with(2, kSgaWeights));
  }
  const Tensor x = detail::channels_last(input);
  for (Tensor& guide : guides) guide = detail::converted(guide, x.options(kLast));
  auto passes = std::pair(&best_of_scans, &reverse_scan);
  if constexpr (detail::kWithCuda) {
    if (detail::sga_cuda_handles(x)) passes = {detail::sga_cuda, detail::sga_reverse_cuda};
  }
  const detail::SgaResult result = passes.first(x, guides);

  const auto backward = [x, guides, winners = result.winners, reverse = passes.second](
                            const Tensor& dy, Gradients& grads) {
    const TensorOptions sums = x.options(compute_dtype(x.dtype()), kLast);
    detail::SgaReversal r{x,
                          {},
                          winners,
                          detail::channels_last(dy),
                          empty(x.shape(), sums),
                          empty(x.shape(), sums),
                          {},
                          false};
    for (int direction = 0; direction < 4; ++direction) {
      if (!grads.needed(0) && !grads.needed(1 + direction)) continue;
      r.guide = guides[direction];
      r.dguide = empty(r.guide.shape(), x.options(kLast));
      reverse(SgaScan::of(x.shape(), direction), r);
      grads.add(1 + direction, r.dguide);
      r.accumulate = true;
    }
    r.path = {};
    grads.add(0, r.dx);
  };
  return record(kOp, {input, down, up, right, left}, detail::converted(result.best, x.dtype()),
                backward);
}

}  // namespace vt
