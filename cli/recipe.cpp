#include "recipe.h"

#include <utility>

namespace vt::cli {
namespace {

void read_crop(const std::string& text, SceneOptions& size) {
  std::istringstream crop(text);
  char between = 'x';
  crop >> size.height;
  size.width = size.height;
  if (!crop.eof()) crop >> between >> size.width;
  require(!crop.fail() && crop.eof() && (between == 'x' || between == 'X') && size.height > 0 &&
              size.width > 0,
          "--crop", "expected HEIGHTxWIDTH, such as 192x256, got '", text, "'");
}

}  // namespace

Recipe recipe_for(const std::string& model, Device device, bool is_synthetic) {
  // On the CPU, and on a GPU.
  const std::map<std::string, std::pair<Recipe, Recipe>> recipes = {
      {"flownet-toy", {{{4, 64, 64, 24}, 3e-3}, {{16, 192, 256, 40}, 2e-3}}},
      {"flownet-c", {{{2, 128, 128}, 1e-4}, {{8, 384, 512, 64}, 1e-4}}},
      {"ganet-toy", {{{4, 48, 128, 32}, 4e-3}, {{4, 192, 384, 192}, 3e-3, {{"width", 32}}}}},
      {"ganet-11", {{{1, 96, 96, 24}, 1e-3}, {{1, 240, 624, 192}, 1e-3}}},
      {"swin-toy",
       {{{32, 32, 32}, 2e-3}, {{512, 32, 32}, 1.5e-3, {{"width", 96}, {"stochastic_depth", 0.1}}}}},
      {"swin-t", {{{4, 224, 224}, 1e-4}, {{64, 224, 224}, 2e-4}}}};
  const auto& [small, large] = recipes.at(model);
  Recipe recipe = device.is_cuda() ? large : small;
  if (!is_synthetic)
    recipe.scenes = {recipe.scenes.batch, large.scenes.height, large.scenes.width,
                     large.scenes.reach};
  if (model.starts_with("ganet")) recipe.options["max_disparity"] = recipe.scenes.reach;
  return recipe;
}

Recipe settled_recipe(TrainFlags& flags, Device device, const LoadedModel& start,
                      const std::optional<Dataset>& dataset) {
  Recipe recipe = recipe_for(flags.model, device, !dataset);
  SceneOptions& size = recipe.scenes;
  if (start.model) {
    recipe.lr /= 10;  // The full rate would undo what the weights have learned.
    const ModelOptions& saved = start.model->info().options;
    if (saved.contains("image_size"))
      size.height = size.width = static_cast<int64_t>(saved.at("image_size"));
  }
  if (dataset && dataset->pixels.defined() && flags.model == "swin-toy") {
    size.height = dataset->pixels.size(1);
    size.width = dataset->pixels.size(2);
  }
  if (!flags.crop.empty()) read_crop(flags.crop, size);
  flags.crop = detail::text(size.height, "x", size.width);
  flags.batch = size.batch = flags.batch != 0 ? flags.batch : size.batch;
  flags.lr = flags.lr != 0 ? flags.lr : recipe.lr;
  if (flags.steps == 0 && flags.minutes == 0) flags.minutes = 2;
  const int64_t samples = dataset ? dataset->size() : 0;
  if (const int64_t before = std::exchange(flags.samples, samples);
      before != 0 && before != samples) {
    detail::warn(flags.data, detail::text("has ", samples, " samples and had ", before,
                                          ", so their order and the validation split change"));
  }
  return recipe;
}

}  // namespace vt::cli
