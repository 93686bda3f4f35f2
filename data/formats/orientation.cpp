// EXIF is a TIFF directory, of which only the orientation matters here.
#include <vistape/data/formats/raster.h>

namespace vt::detail {

int orientation_in(std::string_view exif) {
  constexpr int kUpright = 1;
  if (exif.starts_with("Exif")) exif.remove_prefix(std::min<size_t>(6, exif.size()));
  if (exif.size() < 8) return kUpright;
  const bool big_endian = exif[0] == 'M';
  const size_t directory = number_at<uint32_t>(exif, 4, big_endian);
  if (directory + 2 > exif.size()) return kUpright;
  size_t entry = directory + 2;
  for (int left = number_at<uint16_t>(exif, directory, big_endian);
       left > 0 && entry + 12 <= exif.size(); --left, entry += 12) {
    constexpr int kOrientationTag = 0x0112;
    if (number_at<uint16_t>(exif, entry, big_endian) != kOrientationTag) continue;
    const int orientation = number_at<uint16_t>(exif, entry + 8, big_endian);
    return orientation >= 1 && orientation <= 8 ? orientation : kUpright;
  }
  return kUpright;
}

Shape upright_shape(const Shape& stored, int orientation) {
  return orientation >= 5 ? Shape{stored[1], stored[0], stored[2]} : stored;
}

Raster turned_upright(const Raster& stored, int orientation) {
  if (orientation == 1) return stored;
  Raster upright = Raster::of(
      upright_shape({stored.rows, stored.columns, stored.channels}, orientation), stored.white);
  upright.is_premultiplied = stored.is_premultiplied;
  const int flips = (orientation - 1) % 4;  // None, left to right, both, or top to bottom.
  for (int64_t row = 0; row < upright.rows; ++row) {
    for (int64_t column = 0; column < upright.columns; ++column) {
      int64_t y = flips >= 2 ? upright.rows - 1 - row : row;
      int64_t x = flips == 1 || flips == 2 ? upright.columns - 1 - column : column;
      if (orientation >= 5) std::swap(y, x);
      std::memcpy(upright.at(row, column), stored.at(y, x), stored.channels * stored.bytes);
    }
  }
  return upright;
}

}  // namespace vt::detail
