// Tells the formats of images and fields apart, by their headers.
#include <utility>

#include <vistape/data/formats/raster.h>

namespace vt::detail {
namespace {

RasterHeader flo_header(InputFile& file) {
  const std::string_view sides = file.at(4, 8);
  const Shape shape = {number_at<int32_t>(sides, 4), number_at<int32_t>(sides, 0), 2};
  return {shape, 0,
          [=, &file] { return Raster::copy_of(shape, 0, file.at(12, 4 * shape.numel()).data()); }};
}

// stb lacks RLE8: a count and a colour, or 0 and then a row's end (0 or 1), a jump (2), or how many
// colours follow.
std::string without_runs(InputFile& file, size_t at, int64_t rows, size_t line) {
  std::string bmp = std::string(file.at(0, at)).replace(30, 1, 1, '\0');
  for (std::string row; rows > 0; at += 2) {
    const uint8_t count = file.at(at, 2)[0], code = file.at(at, 2)[1];
    const bool ends_row = count == 0 && code <= 2;
    require(row.size() <= line && (!ends_row || (code < 2 && row.size() + 4 > line)), file.name(),
            "is damaged, or its compression skips pixels");
    if (count > 0) row.append(count, static_cast<char>(code));
    if (count == 0 && code > 2) row += file.at(std::exchange(at, at + code + code % 2) + 2, code);
    if (!ends_row) continue;
    row.resize(line);
    bmp += std::exchange(row, "");
    --rows;
  }
  return bmp;
}

// stb would fill a missing part with black.
RasterHeader bmp_header(InputFile& file) {
  const auto field = [&](size_t at) { return int64_t{number_at<int32_t>(file.at(at, 4), 0)}; };
  require(field(10) >= 54 && field(10) < 1 << 20 && field(14) >= 40, file.name(),
          "is damaged, or is not a Windows BMP");
  const bool has_runs = field(30) == 1 && (field(28) & 63) == 8;
  require(field(30) == 0 || field(30) == 3 || has_runs, file.name(),
          "is a BMP whose compression is not RLE8; save it without compression, or as PNG");
  const int64_t rows = std::abs(field(22)), line = (field(18) * (field(28) & 63) + 31) / 32 * 4;
  const auto read = [=, &file, first = field(10)] {
    if (has_runs) return decode_with_stb(file.name(), without_runs(file, first, rows, line));
    return decode_with_stb(file.name(), file.at(0, first + rows * line));
  };
  return {{rows, field(18), 3}, 255, read};
}

template <class T>
void lay_on_grey(const Raster& image) {
  const std::span<T> values = image.values<T>();
  const size_t step = image.channels;
  // Some programs leave the channel blank.
  bool has_alpha = false;
  for (size_t alpha = step - 1; alpha < values.size(); alpha += step)
    has_alpha |= values[alpha] > 0;
  for (size_t alpha = step - 1; has_alpha && alpha < values.size(); alpha += step) {
    const float clear = 1 - values[alpha] / image.unit;
    for (T& level : values.subspan(alpha + 1 - step, clear > 0 ? step - 1 : 0))
      level = static_cast<T>(std::min(
          level + clear * (image.unit / 2 - (image.is_premultiplied ? 0 : level)), image.unit));
  }
}

// A few highlights may be far past white.
void require_image_range(std::string_view source, const Raster& image) {
  float lowest = INFINITY, highest = -INFINITY;
  size_t outside = 0;
  for (const float value : image.values<float>()) {
    if (!std::isfinite(value)) fail(source, "has values that are not finite");
    lowest = std::min(lowest, value);
    highest = std::max(highest, value);
    outside += value < -0.25F * image.unit || value > 2 * image.unit ? 1 : 0;
  }
  const bool wastes_its_type = image.unit > 65535 && highest > 0 && highest <= 65535;
  require(outside <= image.values<float>().size() / 100 && !wastes_its_type, source,
          "its values go from ", lowest, " to ", highest, ", and an image's from 0 to ", image.unit,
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
  using namespace std::string_view_literals;
  const auto is = [&](auto... tags) { return (file.starts_with(tags) || ...); };
  const auto reader = is(kPngTag)                                      ? png_header
                      : is("\xFF\xD8")                                 ? jpeg_header
                      : is("II*", "II+", "MM\0*"sv, "MM\0+"sv)         ? tiff_header
                      : is("BM")                                       ? bmp_header
                      : is("RIFF") && file.start(12).ends_with("WEBP") ? webp_header
                      : is("P2", "P3", "P5", "P6", "Pf", "PF")         ? netpbm_header
                      : is(kFloTag)                                    ? flo_header
                      : is(kNpyTag)                                    ? array_header
                                                                       : nullptr;
  if (reader == nullptr)
    fail(file.name(), file.start(1).empty() ? "is empty" : text("is not ", expected),
         video_advice(file.name()));
  RasterHeader header = reader(file);
  require_image_size(file.name(), header.shape[1], header.shape[0]);
  return header;
}

Raster read_raster(const Path& path) {
  InputFile file(path);
  require(!file.starts_with(kFloTag), file.name(), "holds flow, and is not ", kAnyImage);
  return as_image(file.name(), raster_header(file, kAnyImage).read());
}

}  // namespace vt::detail
