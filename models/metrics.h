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
/// With a confidence, it adds epe_80 and fl_all_80 or bad2_80: those scores without the least
/// confident fifth of the known pixels.
std::vector<Scores> score_samples(Task task, const FieldEstimate& estimate, const Tensor& truth);

/// The mean of the samples that have a score, so the same at any batch size. `weights` is empty, or
/// has one for each sample.
Scores mean_scores(const std::vector<Scores>& samples, const std::vector<double>& weights = {});

/// The mean scores of model.predict().
Scores evaluate(const Model& model, const std::vector<Batch>& batches);

/// The mean scores of guessing without looking: zero flow, the median disparity of these batches,
/// or their commonest class.
Scores blind_guess_scores(Task task, const std::vector<Batch>& batches);

/// By the main figure. Empty scores and NaN are worse than any other.
bool scores_beat(const Scores& scores, const Scores& than);

/// Scores as the benchmarks' own scripts give them, where those differ from the mean over samples.
class BenchmarkScores {
 public:
  /// For one pair, with its Sample's `layout` and its `scores` over all known pixels.
  void add(Task task, const std::string& layout, const Tensor& prediction, const Tensor& truth,
           const Scores& scores);
  /// Each row's name says how it counts.
  std::map<std::string, Scores> rows() const;

 private:
  struct Row {
    std::vector<Scores> scores;
    std::vector<double> weights;
  };
  std::map<std::string, Row> layouts_, protocols_;
};

}  // namespace vt
