#include <cmath>
#include <map>

#include <vistape/data/batch.h>
#include <vistape/data/depth.h>
#include <vistape/ops/ops.h>

namespace vt {
namespace {

using Entries = std::map<std::string, std::vector<double>>;

// Middlebury writes `name=[1 2; 3 4]`, and KITTI `name: 1 2 3 4`.
Entries entries_in(const Path& path) {
  Entries entries;
  for (std::string line : read_lines(path)) {
    std::replace_if(
        line.begin(), line.end(),
        [](char letter) { return std::strchr("=:[];", letter) != nullptr; }, ' ');
    std::istringstream words(line);
    std::string name;
    words >> name;
    std::vector<double>& numbers = entries[name] = {};
    for (double number = 0; words >> number;) numbers.push_back(number);
    if (!words.eof()) numbers.clear();  // As with a decimal comma, which would lose the fraction.
  }
  return entries;
}

StereoCamera calibrated(const std::string& path, int64_t height, int64_t width) {
  const Entries entries = entries_in(path);
  const auto numbers = [&](const std::string& name, size_t count) {
    require(entries.contains(name) && entries.at(name).size() == count, path, "needs ", name,
            " with ", count,
            " number(s). A calibration has Middlebury's cam0 and baseline, or KITTI's P2 and P3");
    return entries.at(name);
  };
  for (const std::string stem : {"P", "P_rect_0"}) {
    if (!entries.contains(stem + "2")) continue;
    const std::vector<double> left = numbers(stem + "2", 12), right = numbers(stem + "3", 12);
    return {left[0], (left[3] - right[3]) / left[0], right[2] - left[2], left[2], left[6]};
  }
  const auto number = [&](const std::string& name, double otherwise) {
    return entries.contains(name) ? numbers(name, 1)[0] : otherwise;
  };
  const std::vector<double> left = numbers("cam0", 9);
  const double offset =
      number("doffs", entries.contains("cam1") ? numbers("cam1", 9)[2] - left[2] : 0);
  // Middlebury's pairs come in three sizes.
  const double wide = number("width", static_cast<double>(width)),
               scale = static_cast<double>(width) / wide;
  const double high = number("height", static_cast<double>(height) / scale);
  require(std::abs(high * scale - static_cast<double>(height)) <= 1, path, "is for images of ",
          wide, "x", high, ", and these are ", width, "x", height);
  return {left[0] * scale, numbers("baseline", 1)[0], offset * scale, (left[2] + 0.5) * scale - 0.5,
          (left[5] + 0.5) * scale - 0.5};
}

void require_camera(std::string_view source, const StereoCamera& camera) {
  require(camera.focal > 0 && camera.baseline > 0, source,
          "the focal length and the baseline must be positive, got ", camera.focal, " and ",
          camera.baseline);
}

}  // namespace

StereoCamera read_stereo_camera(const Path& path, int64_t height, int64_t width) {
  const StereoCamera camera = calibrated(path.string(), height, width);
  require_camera(path.string(), camera);
  return camera;
}

Tensor depth_from_disparity(const Tensor& disparity, const StereoCamera& camera) {
  require_camera("depth_from_disparity", camera);
  const Tensor shift = to(disparity, DType::f32) + camera.offset;
  return where(shift > 0, camera.focal * camera.baseline / shift, NAN);
}

void write_point_cloud(const Path& path, const Tensor& depth, const Tensor& image,
                       const StereoCamera& camera) {
  constexpr std::string_view kOp = "write_point_cloud";
  require_camera(kOp, camera);
  require(depth.rank() == 2 && image.shape() == Shape(3).followed_by(depth.shape()), kOp,
          "needs depth [H, W] and an image [3, H, W], got ", depth.shape(), " and ", image.shape());
  const std::vector<float> depths = depth.to_vector();
  const auto colours = round(255 * clamp(detail::unit_range(kOp, image, {}), 0, 1)).to_vector();
  std::string points;
  int64_t count = 0;
  for (int64_t at = 0; at < depth.numel(); ++at) {
    const double z = depths[at];
    if (!std::isfinite(z)) continue;
    const auto [row, column] = std::div(at, depth.size(1));
    for (const double place : {(static_cast<double>(column) - camera.centre_x) * z / camera.focal,
                               (static_cast<double>(row) - camera.centre_y) * z / camera.focal, z})
      detail::append_number(points, static_cast<float>(place));
    for (int colour = 0; colour < 3; ++colour)
      detail::append_number(points, static_cast<uint8_t>(colours[colour * depth.numel() + at]));
    ++count;
  }
  detail::write_pieces(
      path, {text("ply\nformat binary_little_endian 1.0\nelement vertex ", count,
                  "\nproperty float x\nproperty float y\nproperty float z\n"
                  "property uchar red\nproperty uchar green\nproperty uchar blue\nend_header\n"),
             points});
}

}  // namespace vt
