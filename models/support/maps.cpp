#include <vistape/models/support/maps.h>
#include <vistape/ops/ops.h>
#include <vistape/ops/support/derived.h>

namespace vt::detail {

Tensor cropped(const Tensor& x, int64_t height, int64_t width, int row_axis) {
  const Tensor rows = x.size(row_axis) == height ? x : slice(x, row_axis, 0, height);
  return x.size(row_axis + 1) == width ? rows : slice(rows, row_axis + 1, 0, width);
}

Tensor per_colour(const Tensor& like, double red, double green, double blue) {
  const auto plane = [&](double value) {
    return full({1, 1, 1, like.size(3)}, value, like.options());
  };
  const std::string recipe = text(std::hexfloat, red, " ", green, " ", blue, " ", like.size(3),
                                  like.device(), like.dtype(), like.layout() == kNhwc);
  return derived_once({}, recipe, [&] {
    return to(concat({plane(red), plane(green), plane(blue)}, 1), like.layout());
  });
}

}  // namespace vt::detail
