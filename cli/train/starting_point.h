#pragma once

#include "commands.h"

namespace vt::cli {

/// What --resume or --init gives a run; both are empty for a run from scratch.
struct StartingPoint {
  Device device;
  TensorFile checkpoint = {};
  LoadedModel saved = {};
  /// To resume, the flags as the checkpoint has them.
  std::optional<TrainFlags> before = {};
  bool is_finished = false;
};

/// The flags that a checkpoint records, so that --resume needs none of them again.
std::string flags_as_json(Setup setup, TrainFlags flags);
/// Sets the flags that were not given. Returns whether the run's length is still the saved one.
bool fill_in_flags(const std::string& source, const TensorFile& checkpoint, Setup& setup,
                   TrainFlags& flags);

/// Fills in the flags from a checkpoint in `folder`, and starts the setup.
StartingPoint starting_point(const Path& folder, Setup& setup, TrainFlags& flags);

/// Completes the flags from the model's recipe, and returns that with the flags applied.
TrainingRecipe settled_recipe(TrainFlags& flags, Device device, const LoadedModel& start,
                              const std::optional<Dataset>& dataset, Share share);

/// Saved weights keep their options. A classifier is fitted to the data, with a new head if the
/// classes are others.
std::unique_ptr<Model> starting_model(const TrainFlags& flags, const TrainingRecipe& recipe,
                                      Device device, const LoadedModel& start,
                                      const std::vector<std::string>& labels);

/// The samples for training, and those for validation, which it names in `flags`; both are empty
/// without a data set. A resumed run keeps the sides that it had `before`, and is refused here if
/// it cannot go on from there.
std::pair<Dataset, Dataset> continued_split(const std::optional<TrainFlags>& before,
                                            const std::optional<Dataset>& dataset,
                                            const SceneOptions& size, TrainFlags& flags);

/// Applies --freeze and --freeze-norm.
void freeze_parts(const Model& model, const TrainFlags& flags);

}  // namespace vt::cli
