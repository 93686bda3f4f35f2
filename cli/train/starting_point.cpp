#include <iostream>

#include "eval/scoring.h"
#include "run.h"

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

void settle_flags(Run& run, const TrainingRecipe& recipe, const Dataset& dataset, Share share) {
  TrainFlags& flags = run.flags;
  const Model* start = run.net.model.get();
  SceneOptions& size = run.scenes = recipe.scenes;
  if (!flags.crop.empty()) {
    read_crop(flags.crop, size);
  } else if (dataset.pixels.defined() && flags.model == "swin-toy") {
    size.height = dataset.pixels.size(1);
    size.width = dataset.pixels.size(2);
  } else if (start != nullptr && start->framing().height > 0) {
    size.height = start->framing().height;
    size.width = start->framing().width;
  } else if (const Shape room = dataset.largest_crop(); room.rank() > 0) {
    size.height = std::min(size.height, room[0]);
    size.width = std::min(size.width, room[1]);
  }
  flags.crop = text(size.height, "x", size.width);
  flags.samples = dataset.size();
  const bool is_shallow = is_toy(flags.model);
  if (!flags.resume) flags.teaches_stages = is_shallow || (start != nullptr && !flags.partial);
  // Few pairs, or pairs without truth, would make a model forget all else. From scratch, the latter
  // teach a deep one next to nothing.
  const bool is_narrow = flags.self_supervised || (flags.samples > 0 && flags.samples < 100);
  if (!flags.rehearsal && !flags.resume && run.task() != Task::classes &&
      (start != nullptr ? is_narrow : flags.self_supervised && !is_shallow))
    flags.rehearsal = 1;
  // A step's images are as many as the recipe's, in all of its passes.
  const int64_t passes = (flags.self_supervised ? 2 : 1) + (flags.rehearsal > 0 ? 1 : 0);
  if (flags.batch == 0) flags.batch = ceil_div(size.batch, passes * share.count) * share.count;
  (size.share = share).size_in(size.batch = flags.batch);  // Refuses one that cannot be shared.
  // The full rate would undo what starting weights have learned. On narrow data, so would a tenth
  // of Muon's, whose steps stay as long however little there is to learn.
  if (flags.lr == 0) flags.lr = recipe.lr / (!start ? 1 : is_narrow && recipe.muon ? 100 : 10);
  if (flags.optimizer.empty()) flags.optimizer = recipe.muon ? "muon" : "adamw";
  flags.accumulate = std::max<int64_t>(flags.accumulate, 1);
  if (flags.steps == 0 && flags.minutes == 0) flags.minutes = 2;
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

}  // namespace

void settle_model(Run& run, const Dataset& dataset, Share share) {
  const TrainFlags& flags = run.flags;
  const Device device = Device::parse(run.setup.device);
  const TrainingRecipe recipe = training_recipe(flags.model, device, dataset.size() > 0);
  settle_flags(run, recipe, dataset, share);

  // Saved weights keep their options, but a classifier is fitted to the data.
  const LoadedModel start = std::exchange(run.net, {});
  auto& [model, labels] = run.net;
  ModelOptions options = flags.options;
  options.merge(ModelOptions(start.model ? start.model->info().options : recipe.options));
  if (run.task() == Task::classes) {
    labels = dataset.size() > 0 ? dataset.class_names : shape_names();
    options["classes"] = static_cast<double>(labels.size());
    options["image_size"] = static_cast<double>(run.scenes.height);
    options["image_width"] = static_cast<double>(run.scenes.width);
    options["crop_share"] = 1;
  }
  model = make_model(flags.model, {device, parameter_dtype(mode().precision)}, options);
  if (run.task() == Task::stereo) run.scenes.reach = model->max_disparity();
  freeze_parts(*model, flags);
  if (!start.model) return;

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
}

}  // namespace vt::cli
