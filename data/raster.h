#pragma once

#include <string_view>

#include <vistape/data/file.h>
#include <vistape/tensor/tensor.h>

namespace vt::detail {

/// An image file's samples as stored, before they are given a meaning.
struct Raster {
  Tensor samples;  ///< f32 [rows, columns, channels], top row first.
  int white;       ///< The largest sample that the format can hold; 0 for floats.
};

/// PNG, JPEG, PGM, PPM, PFM or .npy, recognised by content. Errors name `source`.
Raster decode_raster(std::string_view source, std::string_view bytes);
Raster decode_netpbm(std::string_view source, std::string_view bytes);

/// Whether there are no colours, or they are equal at every pixel.
bool is_grey(const Raster& raster);

/// In the format that the name ends in, which the caller has checked to suit the raster: .png, .pgm
/// and .ppm hold whole samples up to 255 or 65535, .jpg up to 255, and .pfm and .npy floats.
void write_raster(const Path& path, const Raster& raster);

/// From the EXIF segment, 1 to 8; 1 is upright. Throws if the JPEG is cut short.
int jpeg_orientation(std::string_view source, std::string_view bytes);

inline void require_image_size(std::string_view source, int64_t width, int64_t height) {
  constexpr int64_t kMostPixels = int64_t{1} << 28;
  require(width > 0 && height > 0, source, "its size of ", width, "x", height, " is not positive");
  require(width <= kMostPixels / height, source, "its size of ", width, "x", height,
          " is over the limit of 2^28 pixels");
}

}  // namespace vt::detail
