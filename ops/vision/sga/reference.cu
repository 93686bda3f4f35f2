// Each of four scans walks along lines of pixels. At pixel p, after q, with the guide's w at p:
//
//   path[p, d] = w0 x[p, d] + w1 path[q, d] + w2 path[q, d - 1] + w3 path[q, d + 1]
//                + w4 max over e of path[q, e]
//
// x[p, d] stands in for a term that does not exist, and y is the largest of the four paths. As each
// pixel needs the one before, a call does a whole line. Its channels go together, so that the CPU
// vectorises them.
#include <cmath>

#include <vistape/ops/support/op.h>
#include <vistape/ops/vision/sga/scan.h>

namespace vt::detail {
namespace {

// A line's paths are [step, row, channel], with a row for each disparity and then one for their
// largest. Only the latest `kept` steps are there.
template <class A>
struct Paths {
  SgaScan scan;
  const A *x, *guide;
  A* paths;
  int64_t kept;

  /// Where a pixel's channels start in a tensor with this many planes to a sample.
  VT_HD int64_t pixel(int64_t line, int64_t step, int64_t planes) const {
    return line / scan.lines * planes * scan.plane + scan.first +
           line % scan.lines * scan.line_stride + step * scan.step_stride;
  }
  VT_HD A* rows(A* all, int64_t steps, int64_t line, int64_t step) const {
    return all + (line * steps + step % steps) * (scan.depth + 1) * scan.channels;
  }

  /// What weight k multiplies at disparity d: a row of the step before, or x `here`.
  template <class T>
  VT_HD T* term(int k, int64_t d, T* here, T* before) const {
    const int64_t row = k == 2 ? d - 1 : k == 3 ? d + 1 : d;
    if (k == 0 || before == nullptr || row < 0 || row == scan.depth) return here;
    return before + (k == 4 ? scan.depth : row) * scan.channels;
  }

  /// Returns the path at a step.
  VT_HD const A* advance(int64_t line, int64_t step, Lanes lanes) const {
    const A* before = step > 0 ? rows(paths, kept, line, step - 1) : nullptr;
    const A *w = guide + pixel(line, step, kSgaWeights), *here = x + pixel(line, step, scan.depth);
    A* path = rows(paths, kept, line, step);
    for (int64_t d = 0; d < scan.depth; ++d, here += scan.plane) {
      const A* terms[kSgaWeights];
      for (int k = 0; k < kSgaWeights; ++k) terms[k] = term(k, d, here, before);
      A* __restrict row = path + d * scan.channels;
      A* __restrict peak = path + scan.depth * scan.channels;
      for (const int64_t c : lanes) {
        A total = 0;
        for (int k = 0; k < kSgaWeights; ++k) total += w[k * scan.plane + c] * terms[k][c];
        row[c] = total;
      }
      for (const int64_t c : lanes) peak[c] = d == 0 ? row[c] : larger(peak[c], row[c]);
    }
    return path;
  }
};

// y keeps the largest path so far, or NaN.
template <class A>
struct Aggregate {
  Paths<A> p;
  A* y;
  uint8_t* winners;  // The direction of each element of y. May be null.

  VT_HD void operator()(int64_t line, Lanes lanes) const {
    const SgaScan& scan = p.scan;
    const auto wins = [](A path, A best) { return path > best || path != path; };
    for (int64_t step = 0; step < scan.steps; ++step) {
      const A* path = p.advance(line, step, lanes);
      int64_t at = p.pixel(line, step, scan.depth);
      for (int64_t d = 0; d < scan.depth; ++d, at += scan.plane, path += scan.channels) {
        if (winners != nullptr) {
          for (const int64_t c : lanes)
            winners[at + c] = wins(path[c], y[at + c]) ? scan.direction : winners[at + c];
        }
        for (const int64_t c : lanes) y[at + c] = wins(path[c], y[at + c]) ? path[c] : y[at + c];
      }
    }
  }
};

// Walks a line again, and then back: each term of the formula sends the path's gradient to what it
// read. That is one volume of scratch, where saving the paths would keep four.
template <class A>
struct AggregateBackward {
  Paths<A> p;
  const A* dy;
  const uint8_t* winners;
  A *dpaths, *dx, *dguide;  // All start as zeros. The first keeps two steps.

  VT_HD void operator()(int64_t line, Lanes lanes) const {
    const SgaScan& scan = p.scan;
    for (int64_t step = 0; step < scan.steps; ++step) p.advance(line, step, lanes);
    for (int64_t step = scan.steps - 1; step >= 0; --step) {
      const A* before = step > 0 ? p.rows(p.paths, p.kept, line, step - 1) : nullptr;
      A* dbefore = step > 0 ? p.rows(dpaths, 2, line, step - 1) : nullptr;
      const A* path = p.rows(p.paths, p.kept, line, step);
      A* dpath = p.rows(dpaths, 2, line, step);
      const A* peak = path + scan.depth * scan.channels;
      A* dpeak = dpath + scan.depth * scan.channels;
      const int64_t weights = p.pixel(line, step, kSgaWeights);
      int64_t at = p.pixel(line, step, scan.depth);
      for (int64_t d = 0; d < scan.depth; ++d, at += scan.plane, dpath += scan.channels) {
        for (const int64_t c : lanes) {
          // The lowest disparity that holds the peak takes all of its gradient.
          const bool holds = path[d * scan.channels + c] == peak[c] || peak[c] != peak[c];
          const A given = dy[at + c], of_peak = dpeak[c];
          dpath[c] += (winners[at + c] == scan.direction ? given : 0) + (holds ? of_peak : 0);
          dpeak[c] = holds ? 0 : of_peak;
        }
        for (int k = 0; k < kSgaWeights; ++k) {
          const A *w = p.guide + weights + k * scan.plane, *term = p.term(k, d, p.x + at, before);
          A *dw = dguide + weights + k * scan.plane, *dterm = p.term(k, d, dx + at, dbefore);
          for (const int64_t c : lanes) dw[c] += dpath[c] * term[c];
          for (const int64_t c : lanes) dterm[c] += dpath[c] * w[c];
        }
        for (const int64_t c : lanes) dpath[c] = 0;
      }
    }
  }
};

Rows lines_of(const SgaScan& scan) {
  return {scan.batch * scan.lines, scan.channels, 8 * scan.steps * scan.depth};
}
Shape paths_of(const SgaScan& scan, int64_t kept) {
  return {scan.batch * scan.lines, kept, scan.depth + 1, scan.channels};
}

template <class A>
SgaResult aggregate(const Tensor& x, const SgaGuides& guides, bool for_backward) {
  const auto paths = [=](const SgaScan& scan, const Tensor& scratch) {
    return Paths<A>{scan, x.data<A>(kNhwc), guides[scan.direction].data<A>(kNhwc),
                    scratch.mutable_data<A>(), scratch.size(1)};
  };
  const Tensor y = full(x.shape(), -INFINITY, x.options(kNhwc));
  const Tensor winners = for_backward ? zeros(x.shape(), x.options(DType::u8, kNhwc)) : Tensor();
  for (int direction = 0; direction < 4; ++direction) {
    const SgaScan scan = SgaScan::of(x.shape(), direction);
    const Tensor scratch = empty(paths_of(scan, 2), x.options());
    launch_rows(x.device(), lines_of(scan),
                Aggregate<A>{paths(scan, scratch), y.mutable_data<A>(kNhwc),
                             mutable_data_or_null<uint8_t>(winners, kNhwc)});
  }
  const auto backward = [=](const Tensor& gradient, Gradients& grads) {
    const Tensor dy = converted(gradient, x.options(kNhwc));
    const Tensor dx = zeros(x.shape(), x.options(kNhwc));
    for (int direction = 0; direction < 4; ++direction) {
      if (!grads.needed(0) && !grads.needed(1 + direction)) continue;
      const SgaScan scan = SgaScan::of(x.shape(), direction);
      const Tensor scratch = empty(paths_of(scan, scan.steps), x.options());
      const Tensor dpaths = zeros(paths_of(scan, 2), x.options());
      const Tensor dguide = zeros(guides[direction].shape(), x.options(kNhwc));
      launch_rows(x.device(), lines_of(scan),
                  AggregateBackward<A>{paths(scan, scratch), dy.data<A>(kNhwc),
                                       winners.data<uint8_t>(kNhwc), dpaths.mutable_data<A>(),
                                       dx.mutable_data<A>(kNhwc), dguide.mutable_data<A>(kNhwc)});
      grads.add(1 + direction, dguide);
    }
    grads.add(0, dx);
  };
  return {y, backward};
}

}  // namespace

SgaResult sga_reference(const Tensor& x, const SgaGuides& guides, bool for_backward) {
  return (x.dtype() == DType::f64 ? aggregate<double> : aggregate<float>)(x, guides, for_backward);
}

}  // namespace vt::detail
