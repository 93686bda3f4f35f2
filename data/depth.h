#pragma once

#include <array>
#include <cmath>

#include <vistape/data/file.h>
#include <vistape/tensor/tensor.h>

namespace vt {

/// The calibration of a rectified pair.
struct StereoCamera {
  /// By rows: fx 0 cx -fx*x, 0 fy cy 0, 0 0 1 0, for a camera that stands x to the right.
  std::array<double, 12> left = {}, right = {};
  /// Of the images that it is for; 0 where unknown.
  double height = 0, width = 0;

  /// With square pixels, and both optical centres in the middle of the image.
  static StereoCamera centred(double focal, double baseline, int64_t height, int64_t width);
  /// For the same views at this size. Throws if they must be others, such as a crop.
  StereoCamera resized(int64_t new_height, int64_t new_width) const;
  /// What a disparity lacks where the two views' centres differ.
  double offset() const { return right[2] - left[2]; }
  /// Throws, naming `source`, unless these are a rectified left and right camera.
  void check(std::string_view source) const;
};

/// Middlebury's, KITTI's, KITTI-360's, OpenCV's or ROS's file; ROS may have one for each camera.
StereoCamera read_stereo_camera(const Path& path, const Path& right_path = {});

/// From disparity [..., H, W], in the baseline's unit. It is NaN beyond `max_depth`, and where the
/// disparity is too small to measure. This and the next resize the camera themselves.
Tensor depth_from_disparity(const Tensor& disparity, const StereoCamera& camera,
                            double max_depth = INFINITY);

/// A binary PLY of the pixels that have a depth [H, W], in the colours of image [3, H, W], with x
/// to the right, y down and z ahead.
void write_point_cloud(const Path& path, const Tensor& depth, const Tensor& image,
                       const StereoCamera& camera);

}  // namespace vt
