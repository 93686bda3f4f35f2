#include <unistd.h>

#include <iomanip>
#include <iostream>

#include "commands.h"
#include "run_folder.h"

namespace vt::cli {
namespace {

struct Recipe {
  int64_t batch, height, width;
  double lr;
  /// The motion or disparity range of the scenes.
  double reach = 32;
};

// Each model's defaults, on the CPU and on a GPU.
Recipe recipe_for(const std::string& model, Device device) {
  const std::map<std::string, std::pair<Recipe, Recipe>> recipes = {
      {"flownet-toy", {{4, 64, 64, 3e-3, 24}, {16, 192, 256, 2e-3, 40}}},
      {"flownet-c", {{2, 128, 128, 1e-4}, {8, 384, 512, 1e-4, 64}}},
      {"ganet-toy", {{4, 48, 128, 4e-3, 32}, {8, 192, 320, 3e-3, 64}}},
      {"ganet-11", {{1, 96, 96, 1e-3, 24}, {1, 240, 624, 1e-3, 192}}},
      {"swin-toy", {{32, 32, 32, 2e-3}, {256, 32, 32, 2e-3}}},
      {"swin-t", {{4, 224, 224, 1e-4}, {64, 224, 224, 2e-4}}}};
  const auto entry = recipes.find(model);
  // make_model has the message for an unknown name.
  if (entry == recipes.end()) return {1, 1, 1, 0};
  return device.is_cuda() ? entry->second.second : entry->second.first;
}

std::unique_ptr<Model> starting_model(const TrainFlags& flags, Device device) {
  if (!flags.init.empty())
    return WeightsFlags{flags.init, flags.model, flags.options}.load(device).model;
  ModelOptions options = flags.options;
  if (flags.model.starts_with("ganet"))
    options.emplace("max_disparity", recipe_for(flags.model, device).reach);
  if (flags.model.starts_with("swin")) options.emplace("classes", shape_names().size());
  return make_model(flags.model, {device, parameter_dtype(mode().precision)}, options);
}

SceneOptions scenes_for(const Model& model, const TrainFlags& flags) {
  SceneOptions scenes = default_scenes(model);
  if (flags.batch > 0) scenes.batch = flags.batch;
  if (flags.crop.empty()) return scenes;
  std::istringstream crop(flags.crop);
  char between = 'x';
  crop >> scenes.height;
  scenes.width = scenes.height;
  if (!crop.eof()) crop >> between >> scenes.width;
  require(!crop.fail() && crop.eof() && (between == 'x' || between == 'X') && scenes.height > 0 &&
              scenes.width > 0,
          "--crop", "expected HEIGHTxWIDTH, such as 192x256, got '", flags.crop, "'");
  return scenes;
}

// Small crops train well, but show too little of a scene to judge by eye.
Batch picture_scenes(const Model& model, SceneOptions scenes) {
  const Task task = model.info().task;
  scenes.batch = task == Task::classes ? 12 : 3;
  if (task != Task::classes) {
    scenes.height = std::max<int64_t>(scenes.height, 192);
    scenes.width = std::max<int64_t>(scenes.width, 256);
  }
  if (!model.info().name.ends_with("-toy")) scenes.batch = 1;
  return synthetic_batch(task, Generator(5, model.device()), scenes);
}

void print_result(const Model& model, const std::vector<Batch>& unseen) {
  constexpr const char* kGuesses[] = {"zero flow", "best constant", "commonest class"};
  const Task task = model.info().task;
  const auto [figure, value] = evaluate(model, unseen)[0];
  std::cout << "on unseen synthetic data: " << figure << ' ' << std::fixed << std::setprecision(3)
            << value << " (" << kGuesses[static_cast<int>(task)] << ": "
            << blind_guess_scores(task, unseen)[0].second << ")\n";
}

}  // namespace

SceneOptions default_scenes(const Model& model) {
  const ModelInfo& info = model.info();
  const Recipe recipe = recipe_for(info.name, model.device());
  return {recipe.batch, recipe.height, recipe.width,
          info.task == Task::stereo ? info.options.at("max_disparity") : recipe.reach};
}

Batch synthetic_batch(Task task, const Generator& generator, const SceneOptions& scenes) {
  return (task == Task::flow     ? flow_scenes
          : task == Task::stereo ? stereo_scenes
                                 : shape_images)(generator, scenes);
}

std::vector<Batch> held_out_scenes(const Model& model, const SceneOptions& scenes,
                                   bool for_validation) {
  // Training draws from even seeds.
  const Generator generator(for_validation ? 1 : 3, model.device());
  const bool is_toy = model.info().name.ends_with("-toy");
  const int64_t samples =
      (model.info().task == Task::classes ? 256 : 32) * (for_validation ? 1 : 4) / (is_toy ? 1 : 8);
  std::vector<Batch> batches((samples + scenes.batch - 1) / scenes.batch);
  for (Batch& batch : batches) batch = synthetic_batch(model.info().task, generator, scenes);
  return batches;
}

void run_train(const Setup& setup, const TrainFlags& flags) {
  require(flags.data == "synthetic", "--data", "only 'synthetic' is supported, got '", flags.data,
          "'");
  const Device device = setup.start();
  const std::unique_ptr<Model> model = starting_model(flags, device);
  const Task task = model->info().task;
  require(task != Task::classes ||
              model->info().options.at("classes") == static_cast<double>(shape_names().size()),
          "--init", "the synthetic shapes have ", shape_names().size(),
          " classes, and these weights another number");
  const SceneOptions scenes = scenes_for(*model, flags);
  const std::vector<Batch> validation = held_out_scenes(*model, scenes, true);
  RunFolder folder(flags.out, *model, picture_scenes(*model, scenes));
  std::cout << "training " << flags.model << " (" << model->parameter_count() << " parameters) on "
            << device << " (" << describe(device) << "), batches of " << scenes.batch << "x"
            << scenes.height << "x" << scenes.width << std::endl;

  const Generator generator(2 * setup.seed + 2, device);
  const auto print_progress = progress_printer(std::cout, scenes.batch, isatty(STDOUT_FILENO) != 0);
  const TrainJob job = {
      .loss = [&] { return model->loss(synthetic_batch(task, generator, scenes)); },
      .validate = [&] { return evaluate(*model, validation); },
      .report =
          [&](const TrainStatus& status) {
            print_progress(status);
            folder.update(status);
          }};
  const TrainStatus last =
      train(*model, job,
            {.steps = flags.steps,
             .minutes = flags.steps == 0 && flags.minutes == 0 ? 2 : flags.minutes,
             .lr = flags.lr != 0 ? flags.lr : recipe_for(flags.model, device).lr});
  std::cout << "trained for " << last.step << " steps in " << std::fixed << std::setprecision(1)
            << last.seconds << " s\n";
  print_result(*model, held_out_scenes(*model, scenes, false));
  std::cout << "wrote model.safetensors, metrics.csv, loss.svg and samples.png to "
            << folder.path().string() << '\n';
}

}  // namespace vt::cli
