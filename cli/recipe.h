#pragma once

#include <vistape/data/synthetic.h>

#include "commands.h"

namespace vt::cli {

/// A model's defaults.
struct Recipe {
  SceneOptions scenes;
  double lr;
  ModelOptions options = {};
  std::string optimizer = {};
};

Recipe recipe_for(const std::string& model, Device device, bool is_synthetic);

/// Completes the flags from the model's recipe, and returns that with the flags applied.
Recipe settled_recipe(TrainFlags& flags, Device device, const LoadedModel& start,
                      const std::optional<Dataset>& dataset, Share share);

}  // namespace vt::cli
