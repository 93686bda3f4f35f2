#pragma once

#include <string>

#include <vistape/data/batch.h>

namespace vt::detail {

struct TruthVerdict {
  /// False if the images are too small or flat to tell, or too little of the truth is known.
  bool is_judged = false;
  /// Whether warping by the truth matches the images better than warping by a little more or less.
  bool explains_images = false;
  /// What the numbers seem to be, if another reading of them is clearly better.
  std::string mistake = {};
};

/// Judges a pair's flow or disparity, as a batch of one on the CPU, by warping. It only counts
/// which of two motions matches a patch better, so it needs no limit on the difference in colour,
/// which noise, lighting and occlusion would each move.
TruthVerdict judge_truth(const Batch& pair);

}  // namespace vt::detail
