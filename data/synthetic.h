#pragma once

#include <string>
#include <vector>

#include <vistape/data/batch.h>
#include <vistape/engine/ranks.h>
#include <vistape/tensor/random.h>

// Training data made on the generator's device. The same seed gives the same scenes on either.
namespace vt {

struct SceneOptions {
  int64_t batch = 8;
  int64_t height = 64;
  int64_t width = 64;
  /// For flow, about the largest motion; most are far smaller. For stereo, the largest disparity.
  double reach = 32;
  /// Blur, noise and colour changes, which sometimes differ between the views.
  bool camera_effects = true;
  /// Make only this part of the batch.
  Share share = {};
  /// For flow and stereo: rooms, roads and objects in perspective, in place of flat layers. These
  /// are harder to learn, and teach more about real images. Flow over twice `reach` is unknown.
  bool in_3d = false;
};

/// 10 to 25 textured layers over a background, each with its own affine motion. Frames under 192
/// pixels are a crop of a scene that large.
Batch flow_scenes(const Generator& generator, const SceneOptions& options = {});
/// The same layers as slanted planes; at each pixel of each view the nearest hides the others. Some
/// scenes have a floor, and some are lit differently in the two views.
Batch stereo_scenes(const Generator& generator, const SceneOptions& options = {});

/// One textured shape of any place, size and angle on a textured ground. `reach` is not used.
Batch shape_images(const Generator& generator, const SceneOptions& options = {});
std::vector<std::string> shape_names();
/// Each label's shape in plain white on black, [N, 3, height, width].
Tensor shape_icons(const Tensor& labels, int64_t height, int64_t width);

/// Whichever of the three suits the task.
inline Batch synthetic_batch(Task task, const Generator& generator,
                             const SceneOptions& options = {}) {
  return (task == Task::flow     ? flow_scenes
          : task == Task::stereo ? stereo_scenes
                                 : shape_images)(generator, options);
}

}  // namespace vt
