#include <vistape/data/field.h>

#include <cmath>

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
  const int64_t length = int64_t{8} * width * height;
  detail::require_bytes(source, length, bytes.size() - kFloHeader);
  Tensor vectors = empty({height, width, 2});
  std::memcpy(vectors.mutable_bytes(), bytes.data() + kFloHeader, length);
  return vectors;
}

Tensor decode_flow_image(std::string_view source, std::string_view bytes) {
  require(bytes.starts_with("\x89PNG") || bytes.starts_with("PF"), source,
          "is not a flow file: expected .flo, a KITTI PNG or a three-channel PFM");
  const detail::Raster raster = detail::decode_raster(source, bytes);
  Tensor vectors = slice(raster.samples, 2, 0, 2);
  if (raster.white == 0) return vectors;
  require(raster.white == 65535 && raster.samples.size(2) >= 3, source,
          "is a picture, not a flow file: KITTI flow is a 16-bit RGB PNG");
  return where(slice(raster.samples, 2, 2, 3), (vectors - 32768) / 64, NAN);
}

void write_floats(const Path& path, std::string header, const Tensor& values) {
  for (const float value : values.to_vector()) detail::append_number(header, value);
  write_file(path, header);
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
  require(detail::extension_of(path) == ".flo", path.string(),
          "flow is written as .flo, so the name must end in that");
  std::string header(kFloTag);
  detail::append_number(header, static_cast<int32_t>(flow.size(2)));
  detail::append_number(header, static_cast<int32_t>(flow.size(1)));
  write_floats(path, header,
               permute(where(isfinite(flow), detach(flow), 10 * kFloLargestKnown), {1, 2, 0}));
}

Tensor read_disparity(const Path& path, std::optional<double> scale) {
  const std::string source = path.string();
  const std::string bytes = read_file(path);
  const detail::Raster raster = detail::decode_raster(source, bytes);
  const Tensor values = squeeze(slice(raster.samples, 2, 0, 1), 2);
  if (raster.samples.size(2) >= 3) {
    const Tensor colours = slice(raster.samples, 2, 0, 3);
    require(sum(max(colours, 2) > min(colours, 2)).item() == 0, source,
            "is in colour; a disparity file has one value a pixel");
  }
  if (raster.white == 65535 && bytes.starts_with("\x89PNG")) scale = scale.value_or(256);
  require(scale || raster.white == 0, source,
          "needs a scale, the stored value of one pixel of disparity; in a list file, give it "
          "after the three paths");
  const double divisor = scale.value_or(1);
  require(divisor > 0 && std::isfinite(divisor), source, "the scale must be positive, got ",
          divisor);
  return where(raster.white == 0 ? isfinite(values) : values, values / divisor, NAN);
}

void write_disparity(const Path& path, const Tensor& disparity) {
  require(disparity.rank() == 2, "write_disparity", "the disparity must be [H, W], got ",
          disparity.shape());
  require(detail::extension_of(path) == ".pfm", path.string(),
          "disparity is written as .pfm, so the name must end in that");
  write_floats(path, detail::text("Pf\n", disparity.size(1), " ", disparity.size(0), "\n-1\n"),
               flip(where(isfinite(disparity), detach(disparity), INFINITY), 0));
}

}  // namespace vt
