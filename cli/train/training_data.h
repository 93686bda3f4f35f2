#pragma once

#include "commands.h"

namespace vt::cli {

/// What a run draws at each checkpoint.
struct SamplePicture {
  /// Batches of one, on the CPU.
  std::vector<Batch> examples = {};
  /// A picture that stands for a class.
  std::function<Tensor(int64_t)> icon = {};
  /// Where the examples are the validation's first, that leaves its predictions of them here.
  std::shared_ptr<std::vector<Tensor>> validated = std::make_shared<std::vector<Tensor>>();

  std::vector<Tensor> predict(const Model& model) const;
  /// A row for each example. Those of a classifier run across instead, over the icons of their true
  /// and predicted classes.
  Tensor draw(const std::vector<Tensor>& predictions) const;
};

struct TrainingData {
  /// Its `loss`, `prepare`, `generators` and, if there are samples for that, `validate`.
  TrainJob job;
  SamplePicture picture = {};
  /// Null for synthetic scenes.
  std::shared_ptr<const Loader> loader = {};
};

/// From the `parts` for training and validation, or else synthetic scenes, and from --validate.
/// Beyond the first share, it has only the job.
TrainingData training_data(const Model& model, const std::vector<std::string>& labels,
                           const std::pair<Dataset, Dataset>& parts, const SceneOptions& size,
                           uint64_t seed, const TrainFlags& flags);

}  // namespace vt::cli
