#pragma once

#include <optional>

#include <vistape/data/file.h>
#include <vistape/tensor/tensor.h>

// Flow is [2, H, W] = (u, v) and disparity is [H, W], both in pixels, with NaN where unknown.
// Readers go by a file's content and return CPU tensors.
namespace vt {

/// Middlebury .flo, KITTI's 16-bit PNG, a three-channel PFM, or a .npy of [H, W, 2] or [2, H, W].
/// A third channel of floats is all zero, or a mask that is 0 where unknown.
Tensor read_flow(const Path& path);
/// As .flo, .pfm, .npy or KITTI's .png, which holds 512 pixels: more is stored as unknown.
void write_flow(const Path& path, const Tensor& flow);

/// PFM, .npy, or an image whose values are disparity times `scale` and 0 where unknown. The scale
/// of a 16-bit PNG is KITTI's 256 unless given; an 8-bit image needs one. It is -1 for floats that
/// are stored negative. In floats, 0 and -1 are unknown too, and write_disparity keeps a known 0 as
/// -0.
Tensor read_disparity(const Path& path, std::optional<double> scale = {});
/// As .pfm, .npy, or a 16-bit .png or .pgm of disparity times `scale`. What does not fit that is
/// stored as unknown.
void write_disparity(const Path& path, const Tensor& disparity, double scale = 256);

}  // namespace vt
