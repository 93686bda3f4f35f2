#include "training_data.h"

#include <iostream>

#include <vistape/data/loader.h>
#include <vistape/ops/ops.h>

namespace vt::cli {
namespace {

bool is_toy(const Model& model) { return model.info().name.ends_with("-toy"); }
int64_t example_count(const Model& model) {
  return model.info().task == Task::classes ? 12 : is_toy(model) ? 3 : 1;
}

}  // namespace

std::vector<Batch> held_out_scenes(const Model& model, const SceneOptions& scenes,
                                   bool for_validation) {
  // Training draws from even seeds.
  const Generator generator(for_validation ? 1 : 3, model.device());
  const int64_t samples = (model.info().task == Task::classes ? 256 : 32) *
                          (for_validation ? 1 : 4) / (is_toy(model) ? 1 : 8);
  std::vector<Batch> batches((samples + scenes.batch - 1) / scenes.batch);
  for (Batch& batch : batches) batch = synthetic_batch(model.info().task, generator, scenes);
  return batches;
}

TrainingData synthetic_data(const Model& model, const SceneOptions& scenes, uint64_t seed) {
  const Task task = model.info().task;
  const Generator generator(2 * seed + 2, model.device());
  TrainingData data{
      {.loss = [=, &model] { return model.loss(synthetic_batch(task, generator, scenes)); },
       .validate = [&model, batches = held_out_scenes(model, scenes,
                                                      true)] { return evaluate(model, batches); },
       .generators = {generator}},
      {},
      [scenes](int64_t label) {
        return squeeze(
            shape_icons(full({1}, static_cast<double>(label)), scenes.height, scenes.width), 0);
      }};
  // Small crops train well, but show too little of a scene to judge by eye.
  const int64_t least = task == Task::classes ? 0 : 64;
  const SceneOptions shown = {1, std::max(scenes.height, 3 * least),
                              std::max(scenes.width, 4 * least), scenes.reach};
  const Generator examples(5, model.device());
  while (std::ssize(data.examples) < example_count(model))
    data.examples.push_back(synthetic_batch(task, examples, shown));
  return data;
}

TrainingData file_data(const Model& model, const Dataset& dataset, const SceneOptions& size,
                       uint64_t seed, const TrainFlags& flags) {
  const Dataset usable = dataset.training_part();
  // Validation samples stay in memory.
  const int64_t most = dataset.task == Task::classes
                           ? std::clamp<int64_t>((16 << 20) / size.height / size.width, 1, 2000)
                           : 16;
  const std::pair<Dataset, Dataset> parts =
      usable.hold_out(flags.validation.value_or(std::min((usable.size() + 15) / 20, most)));
  const auto training = std::make_shared<const Dataset>(parts.first);
  const Dataset& validation = parts.second;
  std::cout << dataset.layout << ": " << training->size() << " sample(s) for training and "
            << validation.size() << " for validation";
  if (usable.size() < dataset.size())
    std::cout << "; " << dataset.size() - usable.size() << " are left for eval";
  for (size_t i = 0; i < std::min<size_t>(dataset.class_names.size(), 10); ++i) {
    std::cout << (i == 0 ? detail::text("\n", dataset.class_names.size(), " classes: ") : ", ")
              << dataset.class_names[i];
  }
  std::cout << (dataset.class_names.size() > 10 ? "...\n" : "\n");

  const bool varies = !flags.no_augment;
  const auto loader =
      std::make_shared<Loader>(*training, model.device(),
                               LoaderOptions{size.batch,
                                             size.height,
                                             size.width,
                                             seed,
                                             {varies, varies && !flags.no_mirror, varies},
                                             true});
  TrainingData data{{.loss = [loader, &model] { return model.loss(loader->batch()); },
                     .prepare = [loader](int64_t step) { loader->load(step); }},
                    {}};
  std::vector<Batch> batches;
  for (int64_t read = 0; read < validation.size(); read += batches.back().first.size(0))
    batches.push_back(read_batch(model, validation, read, size.batch));
  if (!batches.empty()) data.job.validate = [&model, batches] { return evaluate(model, batches); };
  const Dataset& shown = validation.size() > 0 ? validation : *training;
  for (int64_t i = 0; i < std::min(shown.size(), example_count(model)); ++i)
    data.examples.push_back(read_batch(model, shown, i, 1));
  if (max(isfinite(data.examples[0].truth)).item() == 0)
    detail::warn(shown.samples[0].truth.string(), "has no known pixel");
  data.icon = [training, &model](int64_t label) {
    for (int64_t i = 0; i < training->size(); ++i) {
      if (training->samples[i].label == label)
        return squeeze(read_batch(model, *training, i, 1).first, 0);
    }
    return zeros({3, 1, 1});
  };
  return data;
}

}  // namespace vt::cli
