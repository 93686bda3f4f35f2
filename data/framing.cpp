#include <cmath>

#include <vistape/data/framing.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/unary.h>

namespace vt {
namespace {

// Keys's kernel with a = -0.5, as in Pillow.
double cubic(double x) {
  x = std::abs(x);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

// The central `kept` rows of x [C, H, W] once it is scaled to `scaled` rows, transposed.
Tensor central_rows(const Tensor& x, int64_t scaled, int64_t kept) {
  const int64_t height = x.size(1);
  const int64_t width = x.size(2);
  const double step = static_cast<double>(height) / static_cast<double>(scaled);
  const double reach = std::max(step, 1.0);
  const Tensor y = zeros({x.size(0), kept, width});
  const auto* in = x.data<float>();
  auto* out = y.mutable_data<float>();
  for (int64_t row = 0; row < x.size(0) * kept; ++row) {
    const double centre =
        (std::nearbyint(0.5 * (scaled - kept)) + static_cast<double>(row % kept) + 0.5) * step -
        0.5;
    const auto first = std::max<int64_t>(0, std::llround(centre - 2 * reach));
    const auto last = std::min<int64_t>(height - 1, std::llround(centre + 2 * reach));
    const auto weight_of = [&](int64_t i) {
      return cubic((static_cast<double>(i) - centre) / reach);
    };
    double total = 0;
    for (int64_t i = first; i <= last; ++i) total += weight_of(i);
    for (int64_t i = first; i <= last; ++i) {
      const auto weight = static_cast<float>(weight_of(i) / total);
      const float* line = in + (row / kept * height + i) * width;
      for (int64_t column = 0; column < width; ++column)
        out[row * width + column] += weight * line[column];
    }
  }
  return transpose(y, 1, 2);
}

}  // namespace

Tensor framed_image(const Tensor& image, int64_t height, int64_t width, double share) {
  constexpr std::string_view kOp = "framed_image";
  require(image.rank() == 3 && image.numel() > 0, kOp, "the image must be [C, H, W], got ",
          image.shape());
  detail::require_option(kOp, "height", height, 1);
  detail::require_option(kOp, "width", width, 1);
  require(share >= 0.01 && share <= 1, kOp, "share must be from 0.01 to 1, got ", share);
  const auto whole = [&](int64_t side) {
    return static_cast<int64_t>(static_cast<double>(side) / share);
  };
  const int64_t rows = std::max(whole(height), whole(width) * image.size(1) / image.size(2));
  const int64_t columns = std::max(whole(width), whole(height) * image.size(2) / image.size(1));
  return clamp(
      central_rows(central_rows(to(detach(image), TensorOptions{}), rows, height), columns, width),
      0, 1);
}

}  // namespace vt
