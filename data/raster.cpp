#include <vistape/data/file.h>
#include <vistape/data/npy.h>
#include <vistape/data/raster.h>
#include <vistape/data/stb.h>
#include <vistape/ops/arithmetic.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/reduce.h>

namespace vt::detail {
namespace {

constexpr int kUpright = 1;

int orientation_in_tiff(std::string_view tiff) {
  if (tiff.size() < 8) return kUpright;
  const bool big_endian = tiff[0] == 'M';
  const size_t directory = number_at<uint32_t>(tiff, 4, big_endian);
  if (directory + 2 > tiff.size()) return kUpright;
  size_t entry = directory + 2;
  for (int left = number_at<uint16_t>(tiff, directory, big_endian);
       left > 0 && entry + 12 <= tiff.size(); --left, entry += 12) {
    constexpr int kOrientationTag = 0x0112;
    if (number_at<uint16_t>(tiff, entry, big_endian) == kOrientationTag)
      return number_at<uint16_t>(tiff, entry + 8, big_endian);
  }
  return kUpright;
}

Tensor turned_upright(Tensor samples, int orientation) {
  if (orientation < 2 || orientation > 8) return samples;
  if (orientation >= 5) samples = transpose(samples, 0, 1);
  const Ints flips[] = {{}, {1}, {0, 1}, {0}};
  return flip(samples, flips[(orientation - 1) % 4]);
}

Raster raster_of_array(std::string_view source, const Tensor& array) {
  require(array.rank() == 2 || (array.rank() == 3 && array.size(2) >= 1 && array.size(2) <= 4),
          source, "must be rows x columns, or rows x columns x up to 4 channels, got ",
          array.shape());
  require_image_size(source, array.size(1), array.size(0));
  return {to(reshape(array, {array.size(0), array.size(1), -1}), DType::f32),
          array.dtype() == DType::u8 ? 255 : 0};
}

}  // namespace

bool is_grey(const Raster& raster) {
  if (raster.samples.size(2) < 3) return true;
  const Tensor colours = slice(raster.samples, 2, 0, 3);
  return sum(max(colours, 2) > min(colours, 2)).item() == 0;
}

int jpeg_orientation(std::string_view source, std::string_view bytes) {
  int orientation = kUpright;
  size_t at = 2;
  while (at + 4 <= bytes.size() && bytes[at] == '\xFF' && bytes[at + 1] != '\xDA') {
    const size_t length = number_at<uint16_t>(bytes, at + 2, true);
    const std::string_view body = bytes.substr(at + 4, length - 2);
    if (bytes[at + 1] == '\xE1' && body.starts_with(std::string_view("Exif\0\0", 6)))
      orientation = orientation_in_tiff(body.substr(6));
    at += bytes[at + 1] == '\xFF' ? 1 : 2 + length;
  }
  // stb would fill the missing part with grey.
  require(bytes.find("\xFF\xD9", at) != std::string_view::npos, source,
          "is cut short: the JPEG has no end marker");
  return orientation;
}

Raster decode_raster(std::string_view source, std::string_view bytes) {
  if (bytes.size() >= 2 && bytes[0] == 'P' &&
      std::string_view("2356fF").find(bytes[1]) != std::string_view::npos) {
    return decode_netpbm(source, bytes);
  }
  if (bytes.starts_with(kNpyTag)) return raster_of_array(source, decode_npy(source, bytes));
  if (bytes.starts_with("\x89PNG")) {
    // stb has limits of its own, which it would report as damage.
    if (bytes.size() >= 24)
      require_image_size(source, number_at<uint32_t>(bytes, 16, true),
                         number_at<uint32_t>(bytes, 20, true));
    return decode_with_stb(source, bytes);
  }
  require(bytes.starts_with("\xFF\xD8"), source,
          bytes.empty() ? "is empty" : "is not a PNG, JPEG, PGM, PPM, PFM or .npy image");
  const int orientation = jpeg_orientation(source, bytes);
  const Raster stored = decode_with_stb(source, bytes);
  return {turned_upright(stored.samples, orientation), stored.white};
}

}  // namespace vt::detail
