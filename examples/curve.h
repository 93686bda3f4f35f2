#pragma once

// A gather op: a piecewise linear curve with evenly spaced knots from 0 to 1, level outside them.
#include <vistape/core.h>

template <class T>
struct Segment {
  int64_t left;
  T share;
  VT_HD Segment(T x, int64_t knots) {
    const T place = (x > 0 ? vt::smaller(x, T(1)) : 0) * T(knots - 1);  // NaN goes to 0 too.
    left = vt::smaller(static_cast<int64_t>(place), knots - 2);
    share = place - T(left);
  }
};

template <class T>
struct Curve {
  const T *x, *knots;
  int64_t count;
  T* y;
  VT_HD void operator()(int64_t i) const {
    const Segment<T> s(x[i], count);
    y[i] = (1 - s.share) * knots[s.left] + s.share * knots[s.left + 1];
  }
};

template <class T>
struct CurveBackward {
  const T *x, *knots, *dy;
  int64_t count;
  T* dx;
  VT_HD void operator()(int64_t i, vt::Lanes, vt::Scatter<T> dknots) const {
    const Segment<T> s(x[i], count);
    const T slope = (knots[s.left + 1] - knots[s.left]) * T(count - 1);
    dx[i] = x[i] > 0 && x[i] < 1 ? dy[i] * slope : 0;
    dknots.add(s.left, (1 - s.share) * dy[i]);
    dknots.add(s.left + 1, s.share * dy[i]);
  }
};

inline vt::Tensor curve(const vt::Tensor& input, const vt::Tensor& heights) {
  vt::require(heights.rank() == 1 && heights.numel() >= 2, "curve", "needs 2 or more knots, got ",
              heights.shape());
  const vt::Tensor knots = vt::to(heights, vt::compute_dtype(heights.dtype()));
  const vt::Tensor x = vt::to(input, knots.dtype());  // A position is too fine for bf16.
  vt::require_same_device("curve", {x, knots});
  const vt::Tensor y = vt::empty(x.shape(), x.options());
  vt::dispatch_float("curve", x.dtype(), [&]<class Stored>() {
    using T = vt::Compute<Stored>;
    vt::launch(x.device(), x.numel(),
               Curve<T>{x.data<T>(), knots.data<T>(), knots.numel(), y.mutable_data<T>()});
  });
  return vt::record("curve", {x, knots}, y, [x, knots](const vt::Tensor& dy, vt::Gradients& grads) {
    const vt::Tensor dx = vt::empty(x.shape(), x.options());
    const vt::Tensor dknots = vt::zeros(knots.shape(), knots.options());
    vt::dispatch_float("curve", x.dtype(), [&]<class Stored>() {
      using T = vt::Compute<Stored>;
      vt::scatter_add<T>(x.device(), dknots, {{x.numel(), 1}},
                         CurveBackward<T>{x.data<T>(), knots.data<T>(), dy.data<T>(), knots.numel(),
                                          dx.mutable_data<T>()});
    });
    grads.add(0, dx);
    grads.add(1, dknots);
  });
}
