// With MISTAKES defined this must not compile, and each mistake must get a true message.
#include <vistape/core.h>

struct Product {
  VT_HD auto operator()(auto a, auto b) const { return a * b; }
};

#if MISTAKES == 1
void misuse(const vt::Tensor& x) {
  vt::pointwise("arity", Product{}, x);
  const auto lambda = [](auto a) { return a; };
  vt::pointwise("lambda", lambda, x);
}

#elif MISTAKES == 2
struct FromStd {
  VT_HD auto operator()(auto x) const { return std::tanh(x); }
};
struct TwoTypes {
  VT_HD auto operator()(auto x) const {
    if (x < 0) return 0;
    return x;
  }
};
void misuse(const vt::Tensor& x) {
  vt::pointwise("std", FromStd{}, x);
  vt::pointwise("zero", TwoTypes{}, x);
}

#elif MISTAKES == 4
struct Shift {
  VT_HD auto operator()(vt::Tap tap, auto dx) const { return tap.map(vt::linear_at(dx, tap.x)); }
};
struct NoCells {
  VT_HD auto operator()(vt::Tap tap, auto dx) const { return tap.x + dx; }
};
struct NoHelper {
  VT_HD auto operator()(vt::Tap tap, auto dx) const { return tap.map(tap.x + dx); }
};
void misuse(const vt::Tensor& x) {
  vt::gather_taps("arity", Shift{}, x, x.shape(), {}, vt::per_pixel<2>(x));
  const auto lambda = [](vt::Tap tap) { return tap.map(0); };
  vt::scatter_taps("lambda", lambda, x, x.shape(), {});
  vt::dot_taps("cells", NoCells{}, x, x, {}, vt::per_tap(x));
  vt::gather_taps("place", NoHelper{}, x, x.shape(), {}, vt::per_pixel(x));
  vt::gather_taps("bare", Shift{}, x, x.shape(), {}, x);
}

#elif MISTAKES == 3
// None of these has VT_HD.
struct ForPointwise {
  auto operator()(auto x) const { return x; }
};
struct ForMap {
  auto operator()(auto x) const { return x; }
};
struct ForLaunch {
  void operator()(int64_t) const {}
};
struct ForGrid {
  void operator()(int64_t, vt::Lanes) const {}
};
struct ForScatter {
  void operator()(int64_t, vt::Lanes, vt::Scatter<float>) const {}
};
struct ForTaps {
  auto operator()(vt::Tap tap) const { return tap.map(0); }
};
struct ForOptimizer {
  static constexpr int kMoments = 0;
  void operator()(auto&) const {}
};
void misuse(const vt::Tensor& x) {
  vt::pointwise("host", ForPointwise{}, x);
  vt::map(ForMap{}, x);
  vt::launch(x.device(), 1, ForLaunch{});
  vt::launch_grid(x.device(), {1, 1}, ForGrid{});
  vt::scatter_add<float>(x.device(), x, {{1, 1}}, ForScatter{});
  vt::dot_taps("host", ForTaps{}, x, x, {});
  vt::RuleOptimizer<ForOptimizer>({x}).step();
}
#endif

vt::Tensor right(const vt::Tensor& x) { return vt::pointwise("right", Product{}, x, x); }
