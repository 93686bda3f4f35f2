#pragma once

#include <vistape/data/file.h>
#include <vistape/tensor/tensor.h>

namespace vt {

/// PNG, JPEG, TIFF, BMP, WebP, PGM, PPM, PFM or .npy as RGB [3, H, W] from 0 to 1, on the CPU, at
/// the file's full depth. Grey is repeated, transparency is laid on grey, and EXIF's orientation is
/// applied. At most 2^28 pixels. Floats far outside 0 to 1 are an error.
Tensor read_image(const Path& path);

/// The {height, width} that read_image would give, from the header alone.
Shape read_image_size(const Path& path);

struct ImageOptions {
  /// 8 or 16, for PNG, PGM and PPM.
  int bits = 8;
};

/// Writes [3, H, W] or [1, H, W], from 0 to 1, as .png, .jpg, .pgm, .ppm, .pfm or .npy. Only the
/// last two keep values outside that range; the others clamp a few, with a warning, and
/// refuse what read_image would.
void write_image(const Path& path, const Tensor& image, const ImageOptions& options = {});

}  // namespace vt
