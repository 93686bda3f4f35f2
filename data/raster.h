#pragma once

#include <string_view>

#include <vistape/tensor/tensor.h>

namespace vt::detail {

/// An image file's samples as stored, before they are given a meaning.
struct Raster {
  Tensor samples;  ///< f32 [rows, columns, channels], top row first.
  int white;       ///< The largest sample that the format can hold; 0 for floats.
};

/// PNG, JPEG, PGM, PPM or PFM, recognised by content. Errors name `source`.
Raster decode_raster(std::string_view source, std::string_view bytes);
Raster decode_netpbm(std::string_view source, std::string_view bytes);

inline void require_image_size(std::string_view source, int64_t width, int64_t height) {
  constexpr int64_t kMostPixels = int64_t{1} << 28;
  require(width > 0 && height > 0, source, "its size of ", width, "x", height, " is not positive");
  require(width <= kMostPixels / height, source, "its size of ", width, "x", height,
          " is over the limit of 2^28 pixels");
}

inline void require_bytes(std::string_view source, int64_t needed, size_t present) {
  require(needed <= static_cast<int64_t>(present), source, "is cut short: its header calls for ",
          needed, " bytes of data, and it has ", present);
}

}  // namespace vt::detail
