#pragma once

#include <functional>
#include <optional>
#include <span>

#include <vistape/data/formats/input_file.h>
#include <vistape/data/formats/pixels.h>

namespace vt::detail {

enum class Meaning { colours, flow, disparity, sintel_disparity };

/// An image file's samples in their stored type: by row from the top, then column, then channel.
/// They bypass the tensors' pool, which would keep a block of every size that it met.
struct Raster : Pixels {
  /// The largest sample that the format can hold; 0 for floats.
  int white = 0;
  bool is_premultiplied = false;
  std::shared_ptr<void> samples = {};

  /// Takes over `samples`, or else allocates them.
  static Raster of(const Shape& shape, int white, std::shared_ptr<void> samples = {});
  /// A copy of as many samples as the shape has.
  static Raster copy_of(const Shape& shape, int white, const void* first);
  /// A copy of a [rows, columns, channels] tensor: u8 stays, and all else becomes floats.
  static Raster copy_of(const Tensor& array);

  int64_t size_in_bytes() const { return rows * row_step * bytes; }
  char* at(int64_t y, int64_t x) const {
    return static_cast<char*>(samples.get()) + (y * row_step + x * channels) * bytes;
  }
  template <class T>
  std::span<T> values() const {
    return {static_cast<T*>(samples.get()), size_in_bytes() / sizeof(T)};
  }

  /// Planar floats [3, 2 or 1, rows, columns] on `device`, which is sent the stored samples. Truth
  /// is unknown where `invalid`, which is for the CPU, is white.
  Tensor decoded(Meaning meaning, Device device = {}, const Pixels& invalid = {}) const;
  /// Whether there are no colours, or they are equal at every pixel.
  bool is_grey() const;
};

inline constexpr std::string_view kPngTag = "\x89PNG", kFloTag = "PIEH", kNpyTag = "\x93NUMPY";
inline constexpr std::string_view kAnyImage =
    "a PNG, JPEG, TIFF, BMP, WebP, PGM, PPM, PFM or .npy image";

/// What a file says of itself. `read` needs the file to be open still.
struct RasterHeader {
  /// Upright: [rows, columns, channels].
  Shape shape;
  int white;
  std::function<Raster()> read;
};

/// Of any image or a .flo, recognised by content and checked against the limits. For any other
/// file, the error says that it is not `expected`.
RasterHeader raster_header(InputFile& file, std::string_view expected);
RasterHeader png_header(InputFile& file);
RasterHeader jpeg_header(InputFile& file);
RasterHeader tiff_header(InputFile& file);
RasterHeader webp_header(InputFile& file);
RasterHeader netpbm_header(InputFile& file);
RasterHeader array_header(InputFile& file);

/// From 1 to 8, in an EXIF block.
int orientation_in(std::string_view exif);
Shape upright_shape(const Shape& stored, int orientation);
Raster turned_upright(const Raster& stored, int orientation);

/// PNG, JPEG or BMP.
Raster decode_with_stb(std::string_view source, std::string_view bytes);
/// From [rows, columns, channels]; u8 for JPEG.
std::string encode_jpeg(const Tensor& pixels);
std::string encode_png(const Shape& shape, int white, std::string_view samples);

/// Lays any transparency on grey, in place. Values far outside 0 to 1 are an error.
Raster as_image(std::string_view source, Raster image);
Raster read_raster(const Path& path);
/// These check that the file holds such a field, as Pixels reads it.
Raster read_stored_flow(const Path& path);
Raster read_stored_disparity(const Path& path, std::optional<double> scale);

/// Writes [rows, columns, channels] in the format that the name ends in, which the caller has
/// checked to suit it: .png, .pgm and .ppm hold whole samples up to a `white` of 255 or 65535, .jpg
/// up to 255, and .pfm and .npy floats.
void write_raster(const Path& path, const Tensor& given, int white = 0);

inline void require_image_size(std::string_view source, int64_t width, int64_t height) {
  constexpr int64_t kMostPixels = int64_t{1} << 28;
  require(width > 0 && height > 0, source, "its size of ", width, "x", height, " is not positive");
  require(width <= kMostPixels / height, source, "its size of ", width, "x", height,
          " is over the limit of 2^28 pixels");
}

}  // namespace vt::detail
