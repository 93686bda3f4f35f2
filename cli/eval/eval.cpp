#include <cmath>
#include <iomanip>
#include <iostream>

#include <vistape/data/formats/json.h>

#include "outputs.h"
#include "scoring.h"

namespace vt::cli {
namespace {

Path picture_of(const Path& folder, size_t sample) { return folder / text(sample, ".png"); }

struct Results {
  std::vector<std::string> names;
  std::vector<Scores> scores;
  BenchmarkScores benchmarks;
  std::optional<ResultFolder> drawn;

  void make_way(const Path& folder, int64_t count, const std::vector<Path>& inputs) {
    if (folder.empty()) return;
    std::vector<Output> pictures;
    for (int64_t i = 0; i < count; ++i) pictures.push_back({picture_of(folder, i)});
    drawn.emplace(folder, pictures, inputs, "eval");
  }

  void add(Task task, const Batch& batch, const Tensor& prediction, const std::string& pictures) {
    if (!pictures.empty()) {
      const std::vector<Tensor> parts = comparison(batch, prediction);
      write_image(picture_of(pictures, scores.size()),
                  picture_grid({{parts[0], parts[2]}, {parts[4], parts[3]}}));
      drawn->note(picture_of(pictures, scores.size()));
    }
    for (Scores& sample : score_samples(task, prediction, batch.truth))
      scores.push_back(std::move(sample));
  }
};

Results score_dataset(const LoadedModel& loaded, const EvalFlags& flags) {
  const Model& model = *loaded.model;
  const Dataset whole = open_dataset(flags.data, model.info().task);
  Dataset dataset = whole.test_part();
  check_truth(model, dataset, flags.data, false, flags.unchecked, !flags.weights.sets_range());
  if (dataset.size() < whole.size())
    std::cerr << "vistape: scoring the test part, " << dataset.size() << " of " << whole.size()
              << " samples\n";
  renumber_classes(dataset, model, loaded.labels);
  Results results;
  for (const Sample& sample : dataset.samples) results.names.push_back(sample.name);
  results.make_way(flags.pictures, dataset.size(), files_of(whole));
  const ReadOptions reading{.framing = model.framing(), .batch = 32};
  dataset.for_each_batch(reading, [&](const Batch& batch, const Sample& sample) {
    const Tensor prediction =
        dataset.task == Task::classes
            ? model.predict(batch.first)
            : Predictor(model).match(
                  batch.first, batch.second,
                  {.keeps_range = flags.weights.sets_range(), .unchecked = true});
    results.add(dataset.task, batch, prediction, flags.pictures);
    if (dataset.task == Task::classes) return true;
    if (std::isnan(results.scores.back()[0].second))
      print_warning(sample.truth.string(), "has no known pixel");
    results.benchmarks.add(dataset.task, sample.layout, prediction, batch.truth,
                           results.scores.back());
    return true;
  });
  return results;
}

Results score_synthetic(const Model& model, const EvalFlags& flags) {
  const ModelInfo& info = model.info();
  SceneOptions scenes = training_recipe(info.name, model.device()).scenes;
  if (info.task == Task::stereo) scenes.reach = model.max_disparity();
  if (info.task == Task::classes)
    scenes = {scenes.batch, model.framing().height, model.framing().width};
  const std::vector<Batch> batches = held_out_scenes(model, scenes, false);
  Results results;
  results.make_way(flags.pictures, std::ssize(batches) * scenes.batch, {});
  for (const Batch& batch : batches)
    results.add(info.task, batch, model.predict(batch.first, batch.second), flags.pictures);
  while (results.names.size() < results.scores.size())
    results.names.push_back(text("synthetic/", results.names.size()));
  return results;
}

void print_json(const Results& results) {
  using Json = nlohmann::ordered_json;
  const auto with_scores = [](Json object, const Scores& scores) {
    for (const auto& [name, value] : scores) object[name] = value;
    return object;
  };
  Json samples = Json::array();
  for (size_t i = 0; i < results.names.size(); ++i)
    samples.push_back(with_scores({{"name", results.names[i]}}, results.scores[i]));
  Json report = {{"samples", samples},
                 {"mean", with_scores(Json::object(), mean_scores(results.scores))}};
  for (const auto& [name, scores] : results.benchmarks.rows())
    report["benchmarks"][name] = with_scores(Json::object(), scores);
  std::cout << detail::json_text(report, 2) << '\n';
}

void print_table(const Results& results) {
  constexpr int kWidth = 9;
  const auto print_row = [columns = results.scores[0].size()](const std::string& name,
                                                              const Scores& scores) {
    for (size_t i = 0; i < scores.size(); ++i) {
      const auto& [figure, value] = scores[i];
      std::cout << std::setprecision(figure == "epe" ? 3 : 2);
      i < columns ? std::cout << std::setw(kWidth) << value
                  : std::cout << "; " << figure << ' ' << value;
      if (i + 1 == columns) std::cout << "  " << name;
    }
    std::cout << '\n';
  };
  for (const auto& [figure, value] : results.scores[0]) std::cout << std::setw(kWidth) << figure;
  std::cout << "  sample\n" << std::fixed;
  for (size_t i = 0; i < results.names.size(); ++i) print_row(results.names[i], results.scores[i]);
  for (const auto& [name, scores] : results.benchmarks.rows()) print_row(name, scores);
  print_row("mean", mean_scores(results.scores));
}

}  // namespace

void run_eval(const Setup& setup, const EvalFlags& flags) {
  const LoadedModel loaded = flags.weights.load(setup.start());
  require(flags.pictures.empty() || loaded.model->info().task != Task::classes, "--pictures",
          "applies to flow and stereo");
  const Results results = flags.data == "synthetic" ? score_synthetic(*loaded.model, flags)
                                                    : score_dataset(loaded, flags);
  flags.json ? print_json(results) : print_table(results);
}

}  // namespace vt::cli
