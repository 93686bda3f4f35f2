#include <vistape/data/batch.h>
#include <vistape/data/formats/raster.h>
#include <vistape/data/image.h>
#include <vistape/ops/ops.h>

namespace vt {

Tensor read_image(const Path& path) {
  return detail::read_raster(path).decoded(detail::Meaning::colours);
}

Shape read_image_size(const Path& path) {
  detail::InputFile file(path);
  return raster_header(file, detail::kAnyImage).shape.sub(0, 2);
}

Tensor detail::unit_range(std::string_view op, const Tensor& image, const TensorOptions& options) {
  require(is_float(image.dtype()) || image.dtype() == DType::u8, op, "an ", image.dtype(),
          " image does not say which value is white; divide it by that, such as by 65535.0");
  return is_float(image.dtype()) ? to(image, options) : to(image, options) / 255;
}

bool detail::spread_levels(Tensor& first, Tensor& second) {
  constexpr double kUsualLevel = 0.4, kUsualDeviation = 0.15;
  if (!is_float(first.dtype()) || !is_float(second.dtype())) return false;
  const auto thinned = [](const Tensor& x) { return slice(x, -2, 0, kEnd, 7); };
  const Tensor rows = to(stack({thinned(first), thinned(second)}), DType::f32);
  // By means, which a few dead or hot pixels hardly move.
  const Tensor samples = reshape(rows, {2, -1}), levels = mean(samples, 1, true);
  const double deviation = mean(abs(samples - levels)).item();
  const double gain = kUsualDeviation / deviation;
  if (!(gain > 3 && gain < 1e4) || max(abs(levels)).item() > 1) return false;
  const bool is_noise = mean(abs(samples - roll(samples, 1, 1))).item() > deviation;
  if (is_noise || max(abs(255 * samples - round(255 * samples))).item() < 1e-3) return false;
  first = clamp((first - levels.to_vector()[0]) * gain + kUsualLevel, 0, 1);
  second = clamp((second - levels.to_vector()[1]) * gain + kUsualLevel, 0, 1);
  return true;
}

void write_image(const Path& path, const Tensor& image, const ImageOptions& options) {
  require(image.rank() == 3 && (image.size(0) == 1 || image.size(0) == 3), "write_image",
          "the image must be [3, H, W] or [1, H, W], got ", image.shape());
  require(options.bits == 8 || options.bits == 16, "write_image", "bits must be 8 or 16, got ",
          options.bits);
  const std::string format = output_format(path, "image");
  Tensor samples = permute(to(detach(image), TensorOptions{}), {1, 2, 0});
  if (format == ".pfm" || format == ".npy") return detail::write_raster(path, samples);
  require(min(isfinite(samples)).item() != 0, path.string(),
          "cannot hold values that are not finite");
  require(mean((samples < -0.25) | (samples > 2)).item() <= 0.01, path.string(),
          "an image goes from 0 to 1, and this one from ", min(samples).item(), " to ",
          max(samples).item(), "; divide it by its white, such as 255");
  if (const double outside = sum((samples < -0.01) | (samples > 1.01)).item(); outside > 0) {
    print_warning(path.string(),
                  text(static_cast<int64_t>(outside), " value(s) outside 0 to 1 were clamped"));
  }
  if (format == ".pgm") samples = sum(samples * from_values({0.299, 0.587, 0.114}, {3}), 2, true);
  if (format == ".ppm") samples = expand(samples, samples.shape().with(2, 3));
  const int white = options.bits == 16 && !format.starts_with(".jp") ? 65535 : 255;
  detail::write_raster(path, round(clamp(samples, 0, 1) * white), white);
}

}  // namespace vt
