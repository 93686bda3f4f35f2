#pragma once

#include <functional>

#include <vistape/data/synthetic.h>
#include <vistape/models/train.h>

#include "commands.h"

namespace vt::cli {

/// Scenes that are the same whatever the seed, and never among those trained on.
std::vector<Batch> held_out_scenes(const Model& model, const SceneOptions& scenes,
                                   bool for_validation);

struct TrainingData {
  /// All of it but `report`, `interrupted`, `save` and `resume`.
  TrainJob job;
  /// Batches of one, to draw at each checkpoint.
  std::vector<Batch> examples;
  /// A picture that stands for a class.
  std::function<Tensor(int64_t)> icon = {};
};

TrainingData synthetic_data(const Model& model, const SceneOptions& scenes, uint64_t seed);
/// Says how it splits the data set.
TrainingData file_data(const Model& model, const Dataset& dataset, const SceneOptions& size,
                       uint64_t seed, const TrainFlags& flags);

}  // namespace vt::cli
