#include <cmath>

#include <vistape/data/field.h>
#include <vistape/data/formats/elements.h>
#include <vistape/data/formats/raster.h>
#include <vistape/ops/ops.h>

namespace vt {
namespace {

using namespace detail;

// Beyond (u, v) there may be zeros, or a mask that is 0 where the flow is unknown.
void apply_third_channel(const std::string& source, Raster& flow) {
  float *const start = flow.values<float>().data(), *const end = start + flow.rows * flow.row_step;
  bool has_u = false, has_third = false, is_mask = true;
  for (const float* pixel = start; pixel != end; pixel += flow.channels) {
    has_u |= std::abs(pixel[0]) > 0;
    if (pixel[2] == 0 || !std::isfinite(pixel[2])) continue;
    has_third = true;
    is_mask &= pixel[2] == 1 || pixel[2] == 255;
  }
  require(!has_third || (is_mask && has_u), source,
          "its third channel is neither zero nor a mask, so it does not hold (u, v, 0) or (u, v, "
          "valid)",
          has_u ? "" : "; OpenCV reverses the channels, so give it (0, v, u) to write");
  for (float* pixel = start; has_third && pixel != end; pixel += flow.channels)
    if (!(pixel[2] > 0)) pixel[0] = NAN;
}

// Sparse disparity has 0 or -1 in its gaps. A known 0 is written as -0, unless all is negative.
void mark_gaps(Raster& disparity) {
  for (float& value : disparity.values<float>())
    if (disparity.unit < 0 ? value == 0 : value == -1 || (value == 0 && !std::signbit(value)))
      value = NAN;
}

// Where a pixel's levels [H, W, C] are known and fit.
Tensor fit_16_bits(const Path& path, const Tensor& levels, const Tensor& known) {
  Tensor fits = known & min((levels >= 0) & (levels <= 65535), 2, true);
  if (const auto lost = static_cast<int64_t>(sum(known).item() - sum(fits).item()); lost > 0)
    print_warning(
        path.string(),
        text(lost, " value(s) do not fit 16 bits and are stored as unknown; .npy holds any"));
  return fits;
}

void require_scale(const Path& path, double scale) {
  require(scale > 0 && std::isfinite(scale), path.string(), "the scale must be positive, got ",
          scale);
}

}  // namespace

Raster detail::read_stored_flow(const Path& path) {
  InputFile file(path);
  const RasterHeader header =
      raster_header(file, "a flow file: expected .flo, a KITTI PNG, a three-channel PFM or .npy");
  const int64_t channels = header.shape[2];
  require(
      header.white == 0 || (header.white == 65535 && channels >= 3 && file.starts_with(kPngTag)),
      file.name(), "is a picture, not a flow file: KITTI flow is a 16-bit RGB PNG");
  require(channels >= 2, file.name(), "has one channel, and is not a flow file");
  Raster raster = header.read();
  if (raster.white == 0 && channels > 2) apply_third_channel(file.name(), raster);
  return raster;
}

Tensor read_flow(const Path& path) { return read_stored_flow(path).decoded(Meaning::flow); }

void write_flow(const Path& path, const Tensor& flow) {
  require(flow.rank() == 3 && flow.size(0) == 2, "write_flow", "the flow must be [2, H, W], got ",
          flow.shape());
  const std::string format = output_format(path, "flow");
  const Tensor vectors = permute(to(detach(flow), TensorOptions{}), {1, 2, 0});
  const Tensor known = isfinite(sum(vectors, 2, true));
  if (format == ".npy") return write_raster(path, where(known, vectors, NAN));
  if (format == ".pfm") return write_raster(path, pad(where(known, vectors, INFINITY), {0, 1}));
  if (format == ".png") {
    const Tensor levels = round(vectors * 64) + 32768, fits = fit_16_bits(path, levels, known);
    return write_raster(path, concat({where(fits, levels, 0), fits}, 2), 65535);
  }
  std::string bytes(kFloTag);
  append_number(bytes, static_cast<int32_t>(flow.size(2)));
  append_number(bytes, static_cast<int32_t>(flow.size(1)));
  append_elements(bytes, where(known, vectors, 10.0 * Pixels::kLargestFlow));
  write_file(path, bytes);
}

Raster detail::read_stored_disparity(const Path& path, std::optional<double> scale) {
  InputFile file(path);
  const std::string& source = file.name();
  const RasterHeader header =
      raster_header(file, "a disparity file: expected PFM, .npy or an image");
  require(header.shape[2] != 2 || header.white != 0, source,
          "has two channels, like flow; a disparity file has one");
  Raster raster = header.read();
  require(raster.is_grey(), source, "is in colour; a disparity file has one value a pixel");
  if (raster.white == 65535 && file.starts_with(kPngTag)) scale = scale.value_or(256);
  require(scale || raster.white == 0, source,
          "needs a scale, the stored value of one pixel of disparity; give it with --scale, or in "
          "a list file after the three paths");
  if (raster.white != 0 || scale != -1) require_scale(path, scale.value_or(1));
  raster.unit = static_cast<float>(scale.value_or(1));
  if (raster.white == 0) mark_gaps(raster);
  return raster;
}

Tensor read_disparity(const Path& path, std::optional<double> scale) {
  return squeeze(read_stored_disparity(path, scale).decoded(Meaning::disparity), 0);
}

void write_disparity(const Path& path, const Tensor& disparity, double scale) {
  require(disparity.rank() == 2, "write_disparity", "the disparity must be [H, W], got ",
          disparity.shape());
  require_scale(path, scale);
  const std::string format = output_format(path, "disparity");
  const Tensor values = unsqueeze(to(detach(disparity), TensorOptions{}), 2);
  const Tensor known = isfinite(values);
  // In every format, a plain 0 would mean unknown.
  if (format == ".pfm" || format == ".npy") {
    // Ops do not keep the sign of a zero.
    std::vector<float> stored = where(known, values, format == ".npy" ? NAN : INFINITY).to_vector();
    std::replace(stored.begin(), stored.end(), 0.F, -0.F);
    return write_raster(path, wrap(stored.data(), values.shape()));
  }
  const Tensor levels = round(values * scale);
  write_raster(path, where(fit_16_bits(path, levels, known), clamp(levels, 1, 65535), 0), 65535);
}

}  // namespace vt
