#pragma once

#include "commands.h"

// What `eval` and a training run's validation share.
namespace vt::cli {

inline bool is_toy(const Model& model) { return model.info().name.ends_with("-toy"); }

/// Scenes that are the same whatever the seed, and never among those trained on.
std::vector<Batch> held_out_scenes(const Model& model, const SceneOptions& scenes,
                                   bool for_validation);

/// The samples as the model sees them. Damaged ones are left out, with a warning.
ReadOptions forgiving_reads(const Model& model, int64_t batch = 1);

/// Gives the samples the model's numbers for their classes: by name, where it has `labels`.
void renumber_classes(Dataset& dataset, const Model& model, const std::vector<std::string>& labels);

/// The first sample's images, truth, prediction and error.
std::vector<Tensor> comparison(const Batch& batch, const Tensor& prediction);

/// Counts the pixels of flow or disparity truth that a model can use.
class TruthCheck {
 public:
  explicit TruthCheck(const Model& model);
  void add(const Tensor& truth);
  /// Warns, with the cause and the fix, if much of the truth in `source` is of no use. Throws if
  /// most is negative, or if `is_for_training` and hardly any is of use.
  void conclude(const std::string& source, bool is_for_training) const;

 private:
  double range_;  // Of a stereo model; else 0.
  double pixels_ = 0, known_ = 0, negative_ = 0, beyond_ = 0, largest_ = 0;
};

/// Checks a few samples from all over the data set.
void check_truth(const Model& model, const Dataset& dataset, const std::string& source,
                 bool is_for_training);

/// Refuses a list of bare pairs.
void require_truth(const Dataset& dataset, const std::string& source);

}  // namespace vt::cli
