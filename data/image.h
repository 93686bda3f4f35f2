#pragma once

#include <vistape/data/file.h>
#include <vistape/tensor/tensor.h>

namespace vt {

/// PNG, JPEG, PGM, PPM or PFM as RGB [3, H, W] from 0 to 1, on the CPU, at the file's full depth.
/// Grey is repeated, alpha is dropped, and a JPEG is turned upright. At most 2^28 pixels.
Tensor read_image(const Path& path);

/// Writes [3, H, W] or [1, H, W], from 0 to 1, as an 8-bit PNG.
void write_png(const Path& path, const Tensor& image);

}  // namespace vt
