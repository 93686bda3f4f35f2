#pragma once

#include <functional>

#include <vistape/data/formats/input_file.h>
#include <vistape/ops/ops.h>

// The samples of an image file are a CPU tensor [rows, columns, channels], from the top row down.
// Bytes stay u8, and all else becomes f32.
namespace vt::detail {

/// What a file says of itself. `read` needs the file to be open still.
struct Raster {
  /// Of the samples, upright.
  Shape shape;
  /// The largest sample that the format can hold; 0 for floats and for NumPy's wider integers.
  int white;
  std::function<Tensor()> read;
  bool is_premultiplied = false;
  /// The stored value of white.
  double unit = std::max(white, 1);
};

inline constexpr std::string_view kPngTag = "\x89PNG", kFloTag = "PIEH", kNpyTag = "\x93NUMPY";
inline constexpr std::string_view kAnyImage =
    "a PNG, JPEG, TIFF, BMP, WebP, PGM, PPM, PFM or .npy image";

/// Of any image or a .flo, recognised by content and checked against the limits. For any other
/// file, the error says that it is not `expected`.
Raster raster_header(InputFile& file, std::string_view expected);
Raster png_header(InputFile& file);
Raster jpeg_header(InputFile& file);
Raster tiff_header(InputFile& file);
Raster webp_header(InputFile& file);
Raster netpbm_header(InputFile& file);
Raster array_header(InputFile& file);
void require_image_size(std::string_view source, int64_t width, int64_t height);

/// Not initialised. It bypasses the tensors' pool, which would keep a block of every size it met.
Tensor blank_samples(const Shape& shape, DType dtype);
/// From whole numbers of one or two bytes, as `white` needs, or from floats.
Tensor samples_of(std::string_view bytes, const Shape& shape, int white, bool big_endian = false);
/// Whether there are no colours, or they are equal at every pixel.
bool is_grey(const Tensor& samples);

/// From 1 to 8, in an EXIF block.
int orientation_in(std::string_view exif);
Shape upright_shape(const Shape& stored, int orientation);
Tensor turned_upright(const Tensor& stored, int orientation);

/// PNG, JPEG or BMP.
Tensor decode_with_stb(std::string_view source, std::string_view bytes);
std::string encode_jpeg(const Tensor& pixels);
std::string encode_png(const Shape& shape, int white, std::string_view samples);

/// An image's pixels: one or three channels, in u8 or from 0 to 1, with any transparency laid on
/// grey.
Tensor pixels_of(std::string_view source, const Raster& raster);
Tensor read_pixels(const Path& path);
/// Those as RGB [3, rows, columns] from 0 to 1, on `device`, which is sent them as they are.
Tensor planes_of(const Tensor& pixels, Device device = {});
/// read_flow as [rows, columns, 2].
Tensor read_flow_vectors(const Path& path);

/// Writes samples in the format that the name ends in, which the caller has checked to suit them:
/// .png, .pgm and .ppm hold whole ones up to a `white` of 255 or 65535, .jpg up to 255, and .pfm
/// and .npy floats.
void write_raster(const Path& path, const Tensor& samples, int white = 0);

}  // namespace vt::detail
