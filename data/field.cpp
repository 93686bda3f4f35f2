#include <cmath>

#include <vistape/data/elements.h>
#include <vistape/data/field.h>
#include <vistape/data/npy.h>
#include <vistape/data/raster.h>
#include <vistape/ops/arithmetic.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/reduce.h>
#include <vistape/ops/unary.h>

namespace vt {
namespace {

constexpr std::string_view kFloTag = "PIEH";
constexpr size_t kFloHeader = 12;
constexpr double kFloLargestKnown = 1e9;

// [rows, columns, 2]
Tensor decode_flo(std::string_view source, std::string_view bytes) {
  require(bytes.size() >= kFloHeader, source, "is cut short in its header");
  const auto width = detail::number_at<int32_t>(bytes, 4);
  const auto height = detail::number_at<int32_t>(bytes, 8);
  detail::require_image_size(source, width, height);
  return detail::decode_elements(source, detail::stored_type(DType::f32), {height, width, 2},
                                 bytes.substr(kFloHeader));
}

Tensor decode_flow_image(std::string_view source, std::string_view bytes) {
  require(
      bytes.starts_with("\x89PNG") || bytes.starts_with("PF") || bytes.starts_with(detail::kNpyTag),
      source, "is not a flow file: expected .flo, a KITTI PNG, a three-channel PFM or .npy");
  const detail::Raster raster = detail::decode_raster(source, bytes);
  Tensor vectors = slice(raster.samples, 2, 0, 2);
  if (raster.white == 0 && vectors.size(2) == 2) return vectors;
  require(raster.white == 65535 && raster.samples.size(2) >= 3, source,
          "is a picture, not a flow file: KITTI flow is a 16-bit RGB PNG");
  return where(slice(raster.samples, 2, 2, 3), (vectors - 32768) / 64, NAN);
}

Tensor clamped_to_16_bits(const Path& path, const Tensor& levels, const Tensor& known, int lowest) {
  const double outside = sum(known & ((levels < 0) | (levels > 65535))).item();
  if (outside > 0) {
    detail::warn(path.string(),
                 detail::text(static_cast<int64_t>(outside),
                              " value(s) do not fit 16 bits and were clamped; .npy holds any"));
  }
  return where(known, clamp(levels, lowest, 65535), 0);
}

void require_scale(const Path& path, double scale) {
  require(scale > 0 && std::isfinite(scale), path.string(), "the scale must be positive, got ",
          scale);
}

}  // namespace

Tensor read_flow(const Path& path) {
  const std::string bytes = read_file(path);
  const auto decode = bytes.starts_with(kFloTag) ? decode_flo : decode_flow_image;
  const Tensor flow = permute(decode(path.string(), bytes), {2, 0, 1});
  return where(max(abs(flow), 0, true) <= kFloLargestKnown, flow, NAN);
}

void write_flow(const Path& path, const Tensor& flow) {
  require(flow.rank() == 3 && flow.size(0) == 2, "write_flow", "the flow must be [2, H, W], got ",
          flow.shape());
  const std::string format =
      detail::require_extension(path, "a flow file", {".flo", ".png", ".pfm", ".npy"});
  const Tensor vectors = permute(to(detach(flow), TensorOptions{}), {1, 2, 0});
  const Tensor known = isfinite(sum(vectors, 2, true));
  if (format == ".npy") return detail::write_raster(path, {where(known, vectors, NAN), 0});
  if (format == ".pfm")
    return detail::write_raster(path, {pad(where(known, vectors, INFINITY), {0, 1}), 0});
  if (format == ".png") {
    return detail::write_raster(
        path, {concat({clamped_to_16_bits(path, round(vectors * 64) + 32768, known, 0), known}, 2),
               65535});
  }
  std::string bytes(kFloTag);
  detail::append_number(bytes, static_cast<int32_t>(flow.size(2)));
  detail::append_number(bytes, static_cast<int32_t>(flow.size(1)));
  detail::append_elements(bytes, where(known, vectors, 10 * kFloLargestKnown));
  write_file(path, bytes);
}

Tensor read_disparity(const Path& path, std::optional<double> scale) {
  const std::string source = path.string();
  const std::string bytes = read_file(path);
  const detail::Raster raster = detail::decode_raster(source, bytes);
  const Tensor values = squeeze(slice(raster.samples, 2, 0, 1), 2);
  require(raster.samples.size(2) != 2 || raster.white != 0, source,
          "has two channels, like flow; a disparity file has one");
  require(is_grey(raster), source, "is in colour; a disparity file has one value a pixel");
  if (raster.white == 65535 && bytes.starts_with("\x89PNG")) scale = scale.value_or(256);
  require(scale || raster.white == 0, source,
          "needs a scale, the stored value of one pixel of disparity; give it with --scale, or in "
          "a list file after the three paths");
  const double divisor = scale.value_or(1);
  require_scale(path, divisor);
  return where(raster.white == 0 ? isfinite(values) : values, values / divisor, NAN);
}

void write_disparity(const Path& path, const Tensor& disparity, double scale) {
  require(disparity.rank() == 2, "write_disparity", "the disparity must be [H, W], got ",
          disparity.shape());
  require_scale(path, scale);
  const std::string format =
      detail::require_extension(path, "a disparity file", {".pfm", ".png", ".pgm", ".npy"});
  const Tensor values = unsqueeze(to(detach(disparity), TensorOptions{}), 2);
  const Tensor known = isfinite(values);
  if (format == ".pfm" || format == ".npy") {
    return detail::write_raster(path, {where(known, values, format == ".npy" ? NAN : INFINITY), 0});
  }
  // 0 would mean unknown.
  detail::write_raster(path, {clamped_to_16_bits(path, round(values * scale), known, 1), 65535});
}

}  // namespace vt
