#include <iostream>
#include <set>

#include "eval/scoring.h"
#include "run.h"

namespace vt::cli {
namespace {

// By the truth, or if there is none, by the images alone.
std::function<Scores()> validation_on(const Dataset& dataset, const Model& model,
                                      int64_t batch_size) {
  return [dataset, &model, batch_size, told = std::set<std::string>()]() mutable {
    const auto warn_once = [&](const Sample&, const Error& error) {
      if (told.insert(error.what()).second) print_warning("left out a sample", error.what());
    };
    std::vector<Scores> samples;
    dataset.for_each_batch(
        {model.device(), model.framing(), batch_size, warn_once},
        [&](const Batch& batch, const Sample&) {
          const Tensor result = model.predict(batch.first, batch.second);
          if (!batch.truth.defined()) {
            samples.push_back(photometric_score(batch.first, batch.second, result));
          } else {
            for (const Scores& sample : score_samples(dataset.task, result, batch.truth))
              samples.push_back(sample);
          }
          return true;
        });
    return samples.empty() ? Scores() : mean_scores(samples);
  };
}

void check_data(const Run& run, const Dataset& dataset, const std::string& source, bool trains) {
  const Model& model = *run.net.model;
  if (dataset.size() == 0) return;
  if (run.task() == Task::classes || !dataset.samples[0].truth.empty())
    return check_truth(model, dataset, source, trains, run.flags.unchecked);
  require(run.flags.self_supervised, source,
          "lists no truth; expected 'first second truth [scale]', or add --self-supervised");
  if (run.task() == Task::stereo && !run.flags.unchecked)
    check_views(model, dataset, source, trains);
}

// The samples of --validate.
Dataset separate_samples(const Run& run) {
  const TrainFlags& flags = run.flags;
  Dataset scored = open_data(run, flags.validate).test_part();
  if (flags.validation.value_or(INT64_MAX) < scored.size())
    scored = scored.hold_out(*flags.validation, flags.splits_by_place).second;
  renumber_classes(scored, *run.net.model, run.net.labels);
  check_data(run, scored, flags.validate, false);
  std::set<Path> places;
  // Truth that training never sees is a fair test, even on its own images.
  for (const Sample& sample : scored.samples)
    if (!sample.first.empty() && (!flags.self_supervised || sample.truth.empty()))
      places.insert(weakly_canonical(sample.first));
  size_t shared = 0;
  for (const Sample& sample : run.training.samples)
    shared += sample.first.empty() ? 0 : places.erase(weakly_canonical(sample.first));
  require(shared == 0 || flags.unchecked, flags.validate, shared,
          " of its samples are trained on too; take them out of --data, or add --unchecked");
  std::cout << scored.layout << ": " << scored.size() << " sample(s) for validation\n";
  return scored;
}

void add_validation(Run& run) {
  const Model& model = *run.net.model;
  const TrainFlags& flags = run.flags;
  const int64_t shown = run.task() == Task::classes ? 12 : is_toy(flags.model) ? 3 : 1;
  const bool is_separate = !flags.validate.empty() && flags.validate != "synthetic";
  Dataset scored = is_separate ? separate_samples(run) : run.held_out;
  run.examples = first_samples(model, scored, shown);
  if (run.examples.empty() && scored.size() > 0) {
    require(!is_separate, flags.validate, "none of its samples can be read");
    print_warning(scored.samples[0].name, "is held out, and no such sample can be read");
  }
  // A lone pair leaves none to hold out. Its images can score it, but its truth is learned by
  // heart.
  const bool is_lone = run.examples.empty() && run.loader && flags.validation != 0 &&
                       flags.validate.empty() && run.task() != Task::classes;
  if (is_lone && flags.self_supervised) {
    (scored = run.training).samples.resize(std::min<int64_t>(run.training.size(), 16));
    run.examples = first_samples(model, scored, shown);
  }
  if (!run.examples.empty()) {
    run.job.validate = validation_on(scored, model, run.scenes.share.size_in(flags.batch));
    return;
  }
  if (!is_separate && (is_lone || !run.loader || !flags.validate.empty())) {
    require(run.task() != Task::classes || run.net.labels == shape_names(), "--validate",
            "the synthetic shapes are not the classes of ", flags.data);
    if (run.loader) std::cout << "synthetic scenes are for validation\n";
    run.job.validate = [&model, batches = held_out_scenes(model, run.scenes, true)] {
      return evaluate(model, batches);
    };
  }
  run.examples = first_samples(model, run.training, shown);
  // Small crops train well, but show too little of a scene to judge by eye.
  const int64_t least = run.task() == Task::classes ? 0 : 64;
  SceneOptions size = {1, std::max(run.scenes.height, 3 * least),
                       std::max(run.scenes.width, 4 * least), run.scenes.reach};
  size.in_3d = run.scenes.in_3d;
  for (const Generator examples(5, Device::cpu()); !run.loader && std::ssize(run.examples) < shown;)
    run.examples.push_back(synthetic_batch(run.task(), examples, size));
}

}  // namespace

Dataset open_data(const Run& run, const std::string& source, const std::string& right) {
  require(right.empty() || run.flags.self_supervised, "--data",
          "two folders of views have no truth; add --self-supervised");
  try {
    if (right.empty()) return open_dataset(source, run.task());
  } catch (const Error&) {
    if (!run.flags.self_supervised || !std::filesystem::is_directory(source)) throw;
  }
  return open_footage(right.empty() ? std::vector<Path>{source} : std::vector<Path>{source, right},
                      run.task());
}

std::vector<Batch> first_samples(const Model& model, const Dataset& dataset, int64_t count) {
  std::vector<Batch> first;
  dataset.for_each_batch(quiet_reads(model), [&](const Batch& one, const Sample&) {
    first.push_back(one);
    return std::ssize(first) < count;
  });
  return first;
}

void add_data(Run& run) {
  const Model& model = *run.net.model;
  const TrainFlags& flags = run.flags;
  const uint64_t seed = run.setup.seed.value_or(0);
  if (run.training.size() > 0) {
    Dataset data = run.training;
    data.samples.insert(data.samples.end(), run.held_out.samples.begin(),
                        run.held_out.samples.end());
    check_data(run, data, flags.data, true);
    const bool varies = !flags.no_augment;
    run.loader.emplace(run.training, model.device(),
                       LoaderOptions{flags.batch,
                                     run.scenes.height,
                                     run.scenes.width,
                                     seed,
                                     {varies, varies && !flags.no_mirror, varies},
                                     true,
                                     flags.cache_gb,
                                     run.scenes.share});
    run.job.prepare = [&run](int64_t step) { run.loader->load(step); };
  }
  run.job.generators = {Generator(2 * seed + 2, model.device())};
  // Large scenes alone teach a cascade too little of strips, small frames and the padding to 16.
  std::vector<SceneOptions> small = {{4 * flags.batch, 48, 180, 96, true, run.scenes.share, true},
                                     {2 * flags.batch, 97, 129, 64, true, run.scenes.share, true}};
  const bool is_large = std::min(run.scenes.height, run.scenes.width) >= 192;
  if (!flags.model.starts_with("cascade") || run.loader || flags.self_supervised || !is_large)
    small.clear();
  run.job.loss = [&, small] {
    const auto drawn = [&](const SceneOptions& size) {
      return synthetic_batch(run.task(), run.job.generators[0], size);
    };
    const Batch batch = run.loader ? run.loader->batch() : drawn(run.scenes);
    Tensor loss = flags.self_supervised
                      ? model.self_supervised_loss(batch.first, batch.second, flags.teaches_stages)
                      : model.loss(batch);
    for (const SceneOptions& size : small) loss = loss + model.loss(drawn(size)) / 3;
    return flags.rehearsal > 0 ? loss + *flags.rehearsal * model.loss(drawn(run.scenes)) : loss;
  };
  if (run.scenes.share.index == 0) add_validation(run);
}

}  // namespace vt::cli
