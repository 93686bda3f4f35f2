#pragma once

#include <vistape/models/model.h>

namespace vt {

/// Named figures, the main one first. Rates are in percent.
using Scores = std::vector<std::pair<std::string, double>>;

/// Scores each sample of a batch over its known pixels; a sample with none gets NaN.
///
///   flow     epe, and fl_all: errors over both 3 pixels and 5 % of the truth
///   stereo   epe, bad1, bad2, bad3: errors over that many pixels, and d1, defined as fl_all is
///   classes  accuracy, from logits
std::vector<Scores> score_samples(Task task, const Tensor& prediction, const Tensor& truth);

/// The mean of the samples that have a score, so the same at any batch size. `weights` is empty, or
/// has one for each sample.
Scores mean_scores(const std::vector<Scores>& samples, const std::vector<double>& weights = {});

/// The mean scores of model.predict().
Scores evaluate(const Model& model, const std::vector<Batch>& batches);

/// The mean scores of guessing without looking: zero flow, the median disparity of these batches,
/// or their commonest class.
Scores blind_guess_scores(Task task, const std::vector<Batch>& batches);

}  // namespace vt
