#include "recipe.h"

#include <utility>

#include <vistape/data/datasets/tally.h>
#include <vistape/data/formats/raster.h>

#include "ahead.h"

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

// The rows and columns that every pair has. A classifier's images are scaled to the crop, so there
// it is the short side of the largest among a few.
Shape image_room(const Dataset& dataset) {
  if (dataset.pixels.defined()) return dataset.pixels.shape().sub(1);
  const bool is_pair = dataset.task != Task::classes;
  const int64_t count = is_pair ? dataset.size() : std::min<int64_t>(dataset.size(), 64);
  const auto size_of_image = [&](int64_t i) {
    try {
      return detail::image_size(dataset.samples[i * dataset.size() / count].first);
    } catch (const Error&) {
      return Shape();  // The loader will say what is wrong with it.
    }
  };
  Shape room;
  detail::Tally tally("images measured", count);
  Ahead sizes(count, size_of_image);
  for (int64_t i = 0; i < count; tally.show(++i)) {
    const Shape size = sizes.next();
    if (size.rank() == 0) continue;
    const int64_t side = std::max(room.rank() == 0 ? 0 : room[0], std::min(size[0], size[1]));
    if (room.rank() == 0) room = size;
    room =
        is_pair ? Shape{std::min(room[0], size[0]), std::min(room[1], size[1])} : Shape{side, side};
  }
  return room;
}

}  // namespace

Recipe recipe_for(const std::string& model, Device device, bool is_synthetic) {
  struct Choices {
    Recipe on_cpu;
    /// Real images need a larger crop and range; this is about a second's work for two cores.
    SceneOptions files_on_cpu;
    Recipe on_gpu;
    bool in_3d = false;
    std::string optimizer = "adamw";
  };
  const std::map<std::string, Choices> recipes = {
      // clang-format off
      {"cascade-flow",   {{{2, 64, 96, 24}, 2e-3},  {1, 160, 224, 64},  {{12, 320, 448, 160}, 2.5e-3}, true, "muon"}},
      {"cascade-stereo", {{{2, 64, 128, 48}, 2e-3}, {1, 128, 256, 192}, {{12, 288, 512, 192}, 2.5e-3}, true, "muon"}},
      {"flownet-toy", {{{4, 64, 64, 24}, 3e-3},  {4, 192, 256, 40}, {{16, 192, 256, 40}, 2e-3}}},
      {"flownet-c",   {{{2, 128, 128}, 1e-4},    {2, 192, 256, 64}, {{8, 384, 512, 64}, 1e-4}}},
      {"raft-small",  {{{2, 64, 96, 24}, 4e-4},  {1, 160, 224, 64}, {{8, 368, 496, 64}, 4e-4}}},
      {"ganet-toy",   {{{4, 48, 128, 32}, 4e-3}, {2, 80, 256, 192}, {{4, 192, 384, 192}, 3e-3, {{"width", 32}}}}},
      {"ganet-11",    {{{1, 96, 96, 24}, 1e-3},  {1, 48, 96, 192},  {{1, 240, 624, 192}, 1e-3}}},
      {"swin-toy",    {{{32, 32, 32}, 2e-3},     {32, 32, 32},      {{512, 32, 32}, 1.5e-3, {{"width", 96}, {"stochastic_depth", 0.1}}}}},
      {"swin-t",      {{{4, 224, 224}, 1e-4},    {2, 224, 224},     {{64, 224, 224}, 2e-4}}},
      // clang-format on
  };
  const Choices& choices = recipes.at(model);
  Recipe recipe = device.is_cuda() ? choices.on_gpu : choices.on_cpu;
  if (!is_synthetic && !device.is_cuda()) recipe.scenes = choices.files_on_cpu;
  if (task_of(model) == Task::stereo) recipe.options["max_disparity"] = recipe.scenes.reach;
  recipe.scenes.in_3d = choices.in_3d;
  recipe.optimizer = choices.optimizer;
  return recipe;
}

Recipe settled_recipe(TrainFlags& flags, Device device, const LoadedModel& start,
                      const std::optional<Dataset>& dataset, Share share) {
  Recipe recipe = recipe_for(flags.model, device, !dataset);
  SceneOptions& size = recipe.scenes;
  if (start.model) recipe.lr /= 10;  // The full rate would undo what the weights have learned.
  if (!flags.crop.empty()) {
    read_crop(flags.crop, size);
  } else if (dataset && dataset->pixels.defined() && flags.model == "swin-toy") {
    size.height = dataset->pixels.size(1);
    size.width = dataset->pixels.size(2);
  } else if (start.model && start.model->info().options.contains("image_size")) {
    std::tie(size.height, size.width) = view_of(*start.model);
  } else if (const Shape room = dataset ? image_room(*dataset) : Shape(); room.rank() > 0) {
    size.height = std::min(size.height, room[0]);
    size.width = std::min(size.width, room[1]);
  }
  flags.crop = detail::text(size.height, "x", size.width);
  size.share = share;
  if (flags.batch == 0) flags.batch = ceil_div(size.batch, share.count) * share.count;
  share.size_in(size.batch = flags.batch);  // Refuses one that cannot be shared.
  flags.lr = flags.lr != 0 ? flags.lr : recipe.lr;
  if (flags.optimizer.empty()) flags.optimizer = recipe.optimizer;
  flags.accumulate = std::max<int64_t>(flags.accumulate, 1);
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
