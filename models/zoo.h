#pragma once

#include <vistape/data/synthetic.h>
#include <vistape/models/model.h>

namespace vt {

/// The names of the built-in models.
std::vector<std::string> model_names();

/// "flow" and "stereo" stand for the best model of each task. Any other name is returned as it is.
std::string full_model_name(const std::string& name);

/// Throws, listing the names, for any other.
Task task_of(std::string_view name);

/// A built-in model with fresh weights. An option that it does not have is an error.
std::unique_ptr<Model> make_model(std::string_view name, const Scope& scope,
                                  const ModelOptions& options = {});

/// What `vistape train` uses unless it is told otherwise.
struct TrainingRecipe {
  /// Their batch and size serve a Loader too.
  SceneOptions scenes;
  /// As in TrainOptions, and for make_model.
  double lr;
  ModelOptions options = {};
  bool muon = false;
};

/// For a built-in model from scratch, on synthetic scenes or on files.
TrainingRecipe training_recipe(std::string_view name, Device device, bool for_files = false);

}  // namespace vt
