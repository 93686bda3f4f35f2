#include "training_data.h"

#include <iostream>
#include <set>

#include "eval/scoring.h"

namespace vt::cli {
namespace {

int64_t example_count(const Model& model) {
  return model.info().task == Task::classes ? 12 : is_toy(model) ? 3 : 1;
}

std::vector<Batch> first_samples(const Model& model, const Dataset& dataset, int64_t count) {
  std::vector<Batch> first;
  dataset.for_each_batch(quiet_reads(model), [&](const Batch& one, const Sample&) {
    first.push_back(one);
    return std::ssize(first) < count;
  });
  return first;
}

// The first samples stay in memory, and the rest are read each time.
void validate_on(Dataset dataset, const Model& model, const SceneOptions& size,
                 TrainingData& data) {
  constexpr int64_t kPixelsKept = 16 << 20;
  const auto warn_once = [told = std::make_shared<std::set<std::string>>()](const Sample&,
                                                                            const Error& error) {
    if (told->insert(error.what()).second) print_warning("left out a sample", error.what());
  };
  const ReadOptions reading{{}, model.framing(), size.share.size_in(size.batch), warn_once};
  std::vector<Batch> kept;
  int64_t pixels = 0;
  const int64_t read = dataset.for_each_batch(reading, [&](const Batch& batch, const Sample&) {
    kept.push_back(batch);
    return (pixels += batch.first.numel() / 3) < kPixelsKept;
  });
  data.job.validate = {};
  if (kept.empty()) return;
  data.picture.examples = first_samples(model, dataset, example_count(model));
  dataset.samples.erase(dataset.samples.begin(), dataset.samples.begin() + read);
  data.job.validate = [=, &model, shown = data.picture.validated] {
    shown->clear();
    std::vector<Scores> samples;
    const auto add = [&](const Batch& batch, const Sample& = {}) {
      const Tensor prediction = model.predict(batch.first, batch.second);
      for (const Scores& sample : score_samples(model.info().task, prediction, batch.truth))
        samples.push_back(sample);
      for (int64_t i = 0; i < prediction.size(0) && std::ssize(*shown) < example_count(model); ++i)
        shown->push_back(slice(prediction, 0, i, i + 1));
      return true;
    };
    for (const Batch& batch : kept) add(batch);
    dataset.for_each_batch(reading, add);
    return mean_scores(samples);
  };
}

std::function<Scores()> validation_on_scenes(const Model& model, const SceneOptions& scenes) {
  return
      [&model, batches = held_out_scenes(model, scenes, true)] { return evaluate(model, batches); };
}

TrainingData synthetic_data(const Model& model, const SceneOptions& scenes, uint64_t seed) {
  const Task task = model.info().task;
  const Generator generator(2 * seed + 2, model.device());
  TrainingData data;
  data.job = {.loss = [=, &model] { return model.loss(synthetic_batch(task, generator, scenes)); },
              .generators = {generator}};
  if (scenes.share.index > 0) return data;
  data.job.validate = validation_on_scenes(model, scenes);
  data.picture.icon = [scenes](int64_t label) {
    return squeeze(shape_icons(full({1}, static_cast<double>(label)), scenes.height, scenes.width),
                   0);
  };
  // Small crops train well, but show too little of a scene to judge by eye.
  const int64_t least = task == Task::classes ? 0 : 64;
  SceneOptions shown = {1, std::max(scenes.height, 3 * least), std::max(scenes.width, 4 * least),
                        scenes.reach};
  shown.in_3d = scenes.in_3d;
  const Generator examples(5, Device::cpu());
  while (std::ssize(data.picture.examples) < example_count(model))
    data.picture.examples.push_back(synthetic_batch(task, examples, shown));
  return data;
}

std::function<Tensor(int64_t)> first_of_each_class(const Model& model, const Dataset& dataset) {
  std::map<int64_t, Sample> firsts;
  for (const Sample& sample : dataset.samples) firsts.try_emplace(sample.label, sample);
  return [&model, firsts, pixels = dataset.pixels](int64_t label) {
    Dataset one{Task::classes, "", {}, {}, pixels};
    if (firsts.contains(label)) one.samples.push_back(firsts.at(label));
    const std::vector<Batch> found = first_samples(model, one, 1);
    return found.empty() ? zeros({3, 1, 1}) : squeeze(found[0].first, 0);
  };
}

TrainingData file_data(const Model& model, const Dataset& training, const Dataset& held_out,
                       const SceneOptions& size, uint64_t seed, const TrainFlags& flags) {
  Dataset both = training;
  both.samples.insert(both.samples.end(), held_out.samples.begin(), held_out.samples.end());
  check_truth(model, both, flags.data, true, flags.unchecked);
  const bool varies = !flags.no_augment;
  const AugmentOptions augment{varies, varies && !flags.no_mirror, varies};
  const LoaderOptions loading{size.batch, size.height, size.width,     seed,
                              augment,    true,        flags.cache_gb, size.share};
  const auto loader = std::make_shared<Loader>(training, model.device(), loading);
  TrainingData data;
  data.job = {.loss = [loader, &model] { return model.loss(loader->batch()); },
              .prepare = [loader](int64_t step) { loader->load(step); }};
  if (size.share.index > 0) return data;
  data.picture.icon = first_of_each_class(model, training);
  data.loader = loader;
  validate_on(held_out, model, size, data);
  if (!data.job.validate)
    data.picture.examples = first_samples(model, training, example_count(model));
  return data;
}

void refuse_overlap(const Dataset& validation, const Dataset& training, const std::string& name) {
  const auto place_of = [](const Sample& sample) {
    return std::filesystem::absolute(sample.first).lexically_normal();
  };
  std::set<Path> places;
  for (const Sample& sample : validation.samples) {
    if (!sample.first.empty()) places.insert(place_of(sample));
  }
  const auto shared =
      std::count_if(training.samples.begin(), training.samples.end(), [&](const Sample& sample) {
        return !sample.first.empty() && places.erase(place_of(sample)) > 0;
      });
  require(shared == 0, name, shared,
          " of its samples are trained on too; take them out of --data, or add --unchecked");
}

}  // namespace

TrainingData training_data(const Model& model, const std::vector<std::string>& labels,
                           const std::pair<Dataset, Dataset>& parts, const SceneOptions& size,
                           uint64_t seed, const TrainFlags& flags) {
  TrainingData data = flags.data == "synthetic"
                          ? synthetic_data(model, size, seed)
                          : file_data(model, parts.first, parts.second, size, seed, flags);
  if (flags.validate.empty() || size.share.index > 0) return data;
  if (flags.validate == "synthetic") {
    require(model.info().task != Task::classes || labels == shape_names(), "--validate",
            "the synthetic shapes are not the classes of ", flags.data);
    data.job.validate = validation_on_scenes(model, size);
    return data;
  }
  Dataset scored = open_dataset(flags.validate, model.info().task).test_part();
  if (flags.validation.value_or(INT64_MAX) < scored.size())
    scored = scored.hold_out(*flags.validation, flags.splits_by_place).second;
  renumber_classes(scored, model, labels);
  check_truth(model, scored, flags.validate, false, flags.unchecked);
  if (!flags.unchecked) refuse_overlap(scored, parts.first, flags.validate);
  std::cout << scored.layout << ": " << scored.size() << " sample(s) for validation\n";
  validate_on(scored, model, size, data);
  require(scored.size() == 0 || data.job.validate, flags.validate,
          "none of its samples can be read");
  return data;
}

}  // namespace vt::cli
