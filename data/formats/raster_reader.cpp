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

template <class T>
void lay_on_grey(Raster& image) {
  T* const start = static_cast<T*>(image.samples.get());
  T* const end = start + image.size_in_bytes() / sizeof(T);
  const int alpha = image.channels - 1;
  // Some programs leave the channel blank.
  bool has_alpha = false;
  for (T* pixel = start; pixel != end; pixel += image.channels) has_alpha |= pixel[alpha] > 0;
  for (T* pixel = start; has_alpha && pixel != end; pixel += image.channels) {
    const float clear = 1 - pixel[alpha] / image.unit;
    for (int i = 0; i < alpha && clear > 0; ++i)
      pixel[i] = static_cast<T>(pixel[i] + clear * (image.unit / 2 - pixel[i]));
  }
}

// A few highlights may be far past white.
void require_image_range(std::string_view source, const Raster& image) {
  const auto* values = static_cast<const float*>(image.samples.get());
  const int64_t count = image.size_in_bytes() / 4;
  float lowest = INFINITY, highest = -INFINITY;
  int64_t outside = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (!std::isfinite(values[i])) fail(source, "has values that are not finite");
    lowest = std::min(lowest, values[i]);
    highest = std::max(highest, values[i]);
    outside += values[i] < -0.25F * image.unit || values[i] > 2 * image.unit ? 1 : 0;
  }
  const bool wastes_its_type = image.unit > 65535 && highest > 0 && highest <= 65535;
  require(outside <= count / 100 && !wastes_its_type, source, "its values go from ", lowest, " to ",
          highest, ", and an image's from 0 to ", image.unit,
          "; save it as uint8, uint16, or floats from 0 to 1");
}

}  // namespace

Raster as_image(std::string_view source, Raster image) {
  if (image.white == 0) require_image_range(source, image);
  if (image.channels % 2 != 0) return image;
  // On black, black drawings would vanish, and on white, white ones.
  (image.bytes == 1   ? lay_on_grey<uint8_t>
   : image.bytes == 2 ? lay_on_grey<uint16_t>
                      : lay_on_grey<float>)(image);
  return image;
}

RasterHeader raster_header(InputFile& file, std::string_view expected) {
  if (file.starts_with(kPngTag)) return png_header(file);
  if (file.starts_with("\xFF\xD8")) return jpeg_header(file);
  if (file.starts_with(kFloTag)) return flo_header(file);
  if (file.starts_with(kNpyTag)) return array_header(file);
  for (const std::string_view tag : {"P2", "P3", "P5", "P6", "Pf", "PF"})
    if (file.starts_with(tag)) return netpbm_header(file);
  fail(file.name(), file.start(1).empty() ? "is empty" : text("is not ", expected),
       video_advice(file.name()));
}

Raster read_raster(const Path& path) {
  InputFile file(path);
  require(!file.starts_with(kFloTag), file.name(), "holds flow, and is not ", kAnyImage);
  return as_image(file.name(), raster_header(file, kAnyImage).read());
}

}  // namespace vt::detail
