#pragma once

#include <optional>

#include <vistape/data/file.h>
#include <vistape/tensor/tensor.h>

// Flow is [2, H, W] = (u, v) and disparity is [H, W], both in pixels, with NaN where unknown.
// Readers go by a file's content and return CPU tensors.
namespace vt {

/// Middlebury .flo, KITTI's 16-bit PNG, or a three-channel PFM.
Tensor read_flow(const Path& path);
/// The name must end in .flo.
void write_flow(const Path& path, const Tensor& flow);

/// PFM, or an image whose values are disparity times `scale` and 0 where unknown. The scale of a
/// 16-bit PNG is KITTI's 256 unless given; an 8-bit image needs one.
Tensor read_disparity(const Path& path, std::optional<double> scale = {});
/// The name must end in .pfm.
void write_disparity(const Path& path, const Tensor& disparity);

}  // namespace vt
