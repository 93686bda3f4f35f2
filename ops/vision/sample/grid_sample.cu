#include <vistape/ops/checks.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/sample.h>
#include <vistape/ops/taps.h>

namespace vt {
namespace {

template <bool kCubic>
struct GridRule {
  GridSampleOptions options;

  // It is the place that is reflected, as in PyTorch, which decides ties and the slopes at kinks.
  template <class Number>
  VT_HD Number reflected(Number place, int size) const {
    const float edge = options.align_corners ? 0 : 0.5F;
    const int span = larger(size - options.align_corners, 1);
    const Number distance = abs(place + edge),
                 past = distance - floor(distance / (2 * span)) * (2 * span);
    return (past < span ? past : 2 * span - past) - edge;
  }

  template <class Number>
  VT_HD auto along(Number unit, int size) const {
    const auto [how, padding, align_corners] = options;
    Number place = unit * (Number(size - align_corners) / 2) + Number(size - 1) / 2;
    if constexpr (kCubic) {
      return cubic_at(place).padded(size, padding, align_corners);
    } else {
      if (padding == WarpPadding::reflection) place = reflected(place, size);
      if (padding != WarpPadding::zeros && (place <= 0 || place >= size - 1))
        place = place <= 0 ? 0 : size - 1;
      if (how != Interpolation::nearest) return linear_at(place);
      const TapCells<int, 1> one = nearest_at(place);
      return TapCells<Number, 2>{{one.index[0], -1}, {1, 0}, one.is_nan};
    }
  }

  VT_HD auto operator()(Tap tap, auto x, auto y) const {
    return tap.map(along(y, tap.map.height), along(x, tap.map.width));
  }
  VT_HD auto operator()(Tap tap, auto x, auto y, auto z) const {
    return tap.map(along(z, tap.map.depth), along(y, tap.map.height), along(x, tap.map.width));
  }
};

}  // namespace

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
  constexpr std::string_view kOp = "grid_sample";
  const bool is_volume = x.rank() == 5, is_cubic = options.mode == Interpolation::cubic;
  if (!is_volume) require_rank(kOp, "the image", x, 4, "[N, C, H, W] or [N, C, D, H, W]");
  require(grid.rank() == x.rank() && grid.size(0) == x.size(0) && grid.size(-1) == x.rank() - 2,
          kOp, "the grid must be [", x.size(0), is_volume ? ", D, H, W, 3]" : ", H, W, 2]",
          ", got ", grid.shape());
  require(x.shape().sub(2).numel() > 0, kOp, "the image has no pixels: ", x.shape());
  require(!is_volume || !is_cubic, kOp, "cubic takes images, not volumes; got ", x.shape());
  const Tensor places = permute(grid, is_volume ? Ints{0, 4, 1, 2, 3} : Ints{0, 3, 1, 2});
  const Shape shape = places.shape().with(1, x.size(1));
  if (is_volume)
    return gather_taps(kOp, GridRule<false>{options}, x, shape, {}, per_pixel<3>(places));
  if (is_cubic)
    return gather_taps(kOp, GridRule<true>{options}, x, shape, {}, per_pixel<2>(places));
  return gather_taps(kOp, GridRule<false>{options}, x, shape, {}, per_pixel<2>(places));
}

}  // namespace vt
