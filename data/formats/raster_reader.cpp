// Tells the formats of images and fields apart, by their headers.
#include <vistape/data/formats/raster.h>

namespace vt::detail {
namespace {

RasterHeader flo_header(InputFile& file) {
  const std::string_view sides = file.at(4, 8);
  const Shape shape = {number_at<int32_t>(sides, 4), number_at<int32_t>(sides, 0), 2};
  require_image_size(file.name(), shape[1], shape[0]);
  const auto read = [shape, &file] {
    const std::string_view vectors = file.at(12, 4 * shape.numel());
    Raster raster = Raster::of(shape, 0);
    std::memcpy(raster.samples.get(), vectors.data(), vectors.size());
    return raster;
  };
  return {shape, 0, read};
}

// Empty if the values can be those of an image. A few highlights may be far past white.
std::string range_problem(const Raster& image) {
  const auto* values = static_cast<const float*>(image.samples.get());
  const int64_t count = image.size_in_bytes() / 4;
  float lowest = INFINITY, highest = -INFINITY;
  int64_t outside = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (!std::isfinite(values[i])) return "has values that are not finite";
    lowest = std::min(lowest, values[i]);
    highest = std::max(highest, values[i]);
    outside += values[i] < -0.25F * image.unit || values[i] > 2 * image.unit ? 1 : 0;
  }
  const bool wastes_its_type = image.unit > 65535 && highest > 0 && highest <= 65535;
  if (outside <= count / 100 && !wastes_its_type) return "";
  return text("its values go from ", lowest, " to ", highest, ", and an image's from 0 to ",
              image.unit, "; save it as uint8, uint16, or floats from 0 to 1");
}

}  // namespace

RasterHeader raster_header(InputFile& file, std::string_view expected) {
  if (file.starts_with(kPngTag)) return png_header(file);
  if (file.starts_with("\xFF\xD8")) return jpeg_header(file);
  if (file.starts_with(kFloTag)) return flo_header(file);
  if (file.starts_with(kNpyTag)) return array_header(file);
  for (const std::string_view tag : {"P2", "P3", "P5", "P6", "Pf", "PF"})
    if (file.starts_with(tag)) return netpbm_header(file);
  fail(file.name(), file.start(1).empty() ? "is empty" : text("is not ", expected));
}

Raster read_raster(const Path& path, bool range_is_error) {
  InputFile file(path);
  require(!file.starts_with(kFloTag), file.name(), "holds flow, and is not ", kAnyImage);
  Raster image = raster_header(file, kAnyImage).read();
  if (const std::string problem = image.white == 0 ? range_problem(image) : ""; !problem.empty())
    range_is_error ? fail(file.name(), problem) : print_warning(file.name(), problem);
  return image;
}

}  // namespace vt::detail
