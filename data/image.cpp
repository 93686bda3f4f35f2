#include <vistape/data/image.h>

#include <cmath>

#include <vistape/data/raster.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/ops.h>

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

Tensor read_image(const Path& path) {
  const detail::Raster raster = detail::decode_raster(path.string(), read_file(path));
  const Tensor planes = permute(raster.samples, {2, 0, 1});
  const Tensor colours = slice(planes, 0, 0, planes.size(0) >= 3 ? 3 : 1);
  return expand(colours / std::max(raster.white, 1), planes.shape().with(0, 3));
}

void write_image(const Path& path, const Tensor& image, const ImageOptions& options) {
  require(image.rank() == 3 && (image.size(0) == 1 || image.size(0) == 3), "write_image",
          "the image must be [3, H, W] or [1, H, W], got ", image.shape());
  require(options.bits == 8 || options.bits == 16, "write_image", "bits must be 8 or 16, got ",
          options.bits);
  const std::string format = detail::require_extension(
      path, "an image", {".png", ".jpg", ".jpeg", ".pgm", ".ppm", ".pfm", ".npy"});
  Tensor samples = permute(to(detach(image), TensorOptions{}), {1, 2, 0});
  if (format == ".pfm" || format == ".npy") return detail::write_raster(path, {samples, 0});
  if (const double outside = sum((samples < -0.01) | (samples > 1.01)).item(); outside > 0) {
    detail::warn(path.string(), detail::text(static_cast<int64_t>(outside),
                                             " value(s) outside 0 to 1 were clamped"));
  }
  if (format == ".pgm") samples = sum(samples * from_values({0.299, 0.587, 0.114}, {3}), 2, true);
  if (format == ".ppm") samples = expand(samples, samples.shape().with(2, 3));
  const int white = options.bits == 16 && !format.starts_with(".jp") ? 65535 : 255;
  detail::write_raster(path, {round(clamp(samples, 0, 1) * white), white});
}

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
