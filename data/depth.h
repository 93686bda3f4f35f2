#pragma once

#include <vistape/data/file.h>
#include <vistape/tensor/tensor.h>

namespace vt {

/// A rectified pair's left camera, in pixels but for the baseline.
struct StereoCamera {
  double focal = 0, baseline = 0;
  /// Added to disparities, where the two views' centres differ.
  double offset = 0;
  double centre_x = 0, centre_y = 0;
};

/// Middlebury's or KITTI's calib.txt, for images of this size.
StereoCamera read_stereo_camera(const Path& path, int64_t height, int64_t width);

/// In the baseline's unit; NaN at and beyond infinity.
Tensor depth_from_disparity(const Tensor& disparity, const StereoCamera& camera);

/// A binary PLY of the pixels that have a depth [H, W], in the colours of image [3, H, W], with x
/// to the right, y down and z ahead.
void write_point_cloud(const Path& path, const Tensor& depth, const Tensor& image,
                       const StereoCamera& camera);

}  // namespace vt
