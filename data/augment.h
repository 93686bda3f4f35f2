#pragma once

#include <vistape/data/batch.h>

namespace vt {

struct AugmentOptions {
  /// Zoom and stretch; for flow, rotation too; for classes, shifts past the border.
  bool geometry = true;
  /// Left to right for classes, top to bottom for stereo, and both for flow.
  bool mirror = true;
  /// Gain, tint, offset and gamma, which sometimes differ between the two images.
  bool colour = true;
};

/// A random crop of each sample, on the batch's device, with the truth changed to match. Each
/// pixel's truth comes from the nearest one alone, so sparse truth stays exact; outside the sample
/// it is unknown. The same seed gives the same result.
Batch augmented(Task task, const Batch& batch, int64_t height, int64_t width, uint64_t seed,
                const AugmentOptions& options = {});

}  // namespace vt
