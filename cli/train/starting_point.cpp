#include "starting_point.h"

#include <iostream>

#include "run_folder.h"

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

StartingPoint starting_point(const Path& folder, Setup& setup, TrainFlags& flags) {
  StartingPoint start;
  if (flags.resume) {
    flags.init = (folder / RunFolder::kCheckpoint).string();
    require(std::filesystem::exists(flags.init), "--resume", "there is no ", flags.init,
            "; name the run's folder with --out");
    start.checkpoint = load_safetensors(flags.init);
    const std::vector<TrainStatus> history = history_in(start.checkpoint, task_of(flags.model));
    Setup unused;
    fill_in_flags(flags.init, start.checkpoint, unused, start.before.emplace());
    start.is_finished = fill_in_flags(flags.init, start.checkpoint, setup, flags) &&
                        !history.empty() && history.back().progress >= 1;
  }
  if (flags.data.empty()) flags.data = "synthetic";
  if (setup.precision.empty())
    setup.precision = text(fastest_precision(Device::parse(setup.device)));
  start.device = setup.start();
  if (flags.resume) {
    start.saved = model_from_file(flags.init, trained_weights(start.checkpoint), start.device,
                                  {parameter_dtype(mode().precision), flags.model, flags.options});
  } else if (!flags.init.empty()) {
    start.saved =
        WeightsFlags{flags.init, flags.model, flags.options}.load(start.device, flags.partial);
  }
  return start;
}

TrainingRecipe settled_recipe(TrainFlags& flags, Device device, const LoadedModel& start,
                              const std::optional<Dataset>& dataset, Share share) {
  TrainingRecipe recipe = training_recipe(flags.model, device, dataset.has_value());
  SceneOptions& size = recipe.scenes;
  if (start.model) recipe.lr /= 10;  // The full rate would undo what the weights have learned.
  if (!flags.crop.empty()) {
    read_crop(flags.crop, size);
  } else if (dataset && dataset->pixels.defined() && flags.model == "swin-toy") {
    size.height = dataset->pixels.size(1);
    size.width = dataset->pixels.size(2);
  } else if (start.model && start.model->framing().height > 0) {
    size.height = start.model->framing().height;
    size.width = start.model->framing().width;
  } else if (const Shape room = dataset ? dataset->largest_crop() : Shape(); room.rank() > 0) {
    size.height = std::min(size.height, room[0]);
    size.width = std::min(size.width, room[1]);
  }
  flags.crop = text(size.height, "x", size.width);
  size.share = share;
  if (flags.batch == 0) flags.batch = ceil_div(size.batch, share.count) * share.count;
  share.size_in(size.batch = flags.batch);  // Refuses one that cannot be shared.
  flags.lr = flags.lr != 0 ? flags.lr : recipe.lr;
  if (flags.optimizer.empty()) flags.optimizer = recipe.muon ? "muon" : "adamw";
  flags.accumulate = std::max<int64_t>(flags.accumulate, 1);
  if (flags.steps == 0 && flags.minutes == 0) flags.minutes = 2;
  flags.samples = dataset ? dataset->size() : 0;
  return recipe;
}

std::unique_ptr<Model> starting_model(const TrainFlags& flags, const TrainingRecipe& recipe,
                                      Device device, const LoadedModel& start,
                                      const std::vector<std::string>& labels) {
  ModelOptions options = flags.options;
  options.merge(ModelOptions(start.model ? start.model->info().options : recipe.options));
  if (!labels.empty()) {
    options["classes"] = static_cast<double>(labels.size());
    options["image_size"] = static_cast<double>(recipe.scenes.height);
    options["image_width"] = static_cast<double>(recipe.scenes.width);
    options["crop_share"] = 1;
  }
  std::unique_ptr<Model> model =
      make_model(flags.model, {device, parameter_dtype(mode().precision)}, options);
  if (!start.model) return model;
  TensorFile weights = weights_of(*start.model);
  if (!labels.empty() &&
      (start.labels.empty() ? start.model->info().options.at("classes") != options["classes"]
                            : start.labels != labels)) {
    require(!flags.resume, "--resume",
            "the data has other classes than the checkpoint; fine-tune with --init");
    std::cout << "the classes differ from those of " << flags.init
              << ", so the head starts afresh\n";
    for (const char* name : {"head.fc.weight", "head.fc.bias"})
      weights.tensors[name] = weights_of(*model).tensors.at(name);
  }
  load_weights(*model, weights, flags.init);
  return model;
}

void freeze_parts(const Model& model, const TrainFlags& flags) {
  for (const std::string& part : flags.freeze) model.freeze(part);
  if (flags.freeze_norm) model.freeze_norm();
  int64_t frozen = 0;
  for (const Tensor& parameter : model.parameters())
    frozen += parameter.requires_grad() ? 0 : parameter.numel();
  require(frozen < model.parameter_count(), "--freeze", "leaves nothing to train");
  if (frozen > 0) std::cout << frozen << " parameters are frozen\n";
}

}  // namespace vt::cli
