// Output pixel (i, j) reads the image at (i + dy, j + dx): a fraction (fy, fx) past (top, left).
#include <vistape/ops/support/position.h>
#include <vistape/ops/support/reference.h>
#include <vistape/ops/vision/sample/kernels.h>

namespace vt::detail {
namespace {

VT_HD int64_t source_of(int64_t index, int64_t size, WarpPadding padding) {
  if (padding == WarpPadding::zeros) return index;
  if (padding == WarpPadding::border) return clamped<int64_t>(index, 0, size - 1);
  const int64_t phase = (index % (2 * size) + 2 * size) % (2 * size);
  return phase < size ? phase : 2 * size - 1 - phase;
}

VT_HD Entry pixel_at(const Input& x, int64_t n, int64_t c, int64_t row, int64_t column,
                     WarpPadding padding = WarpPadding::border) {
  return x(n, c, source_of(row, x.size[2], padding), source_of(column, x.size[3], padding));
}

// y[n, c, i, j] = sum over a, b in {0, 1} of w(a, fy) w(b, fx) x[n, c, top + a, left + b],
// with w(0, f) = 1 - f and w(1, f) = f.
struct Warp {
  WarpPadding padding;
  VT_HD void operator()(Output& y, const Input* in) const {
    const auto [n, c, i, j, _] = y.at;
    const Input &x = in[0], &flow = in[1];
    const Entry dx = flow(n, 0, i, j), dy = flow(n, 1, i, j);
    const Position<double> top(i, dy.value), left(j, dx.value);
    if (top.is_nan() || left.is_nan()) return y.add(NAN);
    for (int a = 0; a < 2; ++a) {
      for (int b = 0; b < 2; ++b) {
        const Entry pixel = pixel_at(x, n, c, top.low + a, left.low + b, padding);
        const double wy = a == 0 ? 1 - top.fraction : top.fraction;
        const double wx = b == 0 ? 1 - left.fraction : left.fraction;
        y.add(pixel, wy * wx);
        y.slope(dy, (2 * a - 1) * wx * pixel.value);
        y.slope(dx, (2 * b - 1) * wy * pixel.value);
      }
    }
  }
};

// Along one axis, tap k lies at distance d(k) = k * dilation - f, and has the weight
// w(k) = exp(-d(k)^2 / 2 sigma^2) / total. Sigma 0 takes the nearest tap.
struct BellAxis {
  double f, dilation, sigma;
  double total = 0, mean_distance = 0, mean_excess = 0;

  VT_HD BellAxis(double fraction, double step, double width, int reach)
      : f(fraction), dilation(step), sigma(width) {
    for (int k = 1 - reach; k <= reach; ++k) total += height(k);
    for (int k = 1 - reach; k <= reach; ++k) {
      mean_distance += weight(k) * distance(k);
      mean_excess += weight(k) * excess(k);
    }
  }
  VT_HD bool is_sharp() const { return sigma * sigma < 1e-30; }
  VT_HD double distance(int k) const { return k * dilation - f; }
  // Squared distances count from the nearest tap's, so that no weight underflows.
  VT_HD double excess(int k) const {
    const int nearest = 2 * f > dilation ? 1 : 0;
    return (distance(k) - distance(nearest)) * (distance(k) + distance(nearest));
  }
  VT_HD double height(int k) const {
    return is_sharp() ? (excess(k) > 0 ? 0 : 1) : std::exp(-excess(k) / (2 * sigma * sigma));
  }
  VT_HD double weight(int k) const { return height(k) / total; }
};

// y[n, c, i, j] = sum over a, b from 1 - reach to reach of
//                 wy(a) wx(b) x[n, c, top + a * dilation, left + b * dilation].
struct Resample {
  int reach;
  int64_t dilation;
  double fixed_sigma;  // Where the flow has no third channel.
  VT_HD void operator()(Output& y, const Input* in) const {
    const auto [n, c, i, j, _] = y.at;
    const Input &x = in[0], &flow = in[1];
    const Entry dx = flow(n, 0, i, j), dy = flow(n, 1, i, j), own_sigma = flow(n, 2, i, j);
    const double sigma = own_sigma.value + fixed_sigma;
    const Position<double> top(i, dy.value), left(j, dx.value);
    if (top.is_nan() || left.is_nan() || sigma != sigma) return y.add(NAN);
    const BellAxis down(top.fraction, dilation, sigma, reach),
        across(left.fraction, dilation, sigma, reach);
    for (int a = 1 - reach; a <= reach; ++a) {
      for (int b = 1 - reach; b <= reach; ++b) {
        const Entry pixel = pixel_at(x, n, c, top.low + a * dilation, left.low + b * dilation);
        const double weight = down.weight(a) * across.weight(b);
        if (weight == 0) continue;
        y.add(pixel, weight);
        const double share = down.is_sharp() ? 0 : weight * pixel.value / (sigma * sigma);
        if (share == 0) continue;
        y.slope(dy, share * (down.distance(a) - down.mean_distance));
        y.slope(dx, share * (across.distance(b) - across.mean_distance));
        y.slope(own_sigma,
                share / sigma *
                    (down.excess(a) - down.mean_excess + across.excess(b) - across.mean_excess));
      }
    }
  }
};

}  // namespace

Tensor warp_reference(const Tensor& x, const Tensor& flow, const WarpOptions& options) {
  return by_reference("warp", Warp{options.padding}, flow.shape().with(1, x.size(1)), {x, flow});
}

Tensor resample2d_reference(const Tensor& x, const Tensor& flow, const Resample2dOptions& options) {
  const Resample formula{static_cast<int>(options.kernel_size / 2), options.dilation,
                         options.sigma.value_or(0)};
  return by_reference("resample2d", formula, flow.shape().with(1, x.size(1)), {x, flow});
}

}  // namespace vt::detail
