#include <iomanip>
#include <iostream>

#include <vistape/data/field.h>
#include <vistape/data/json.h>
#include <vistape/data/sample_list.h>
#include <vistape/models/metrics.h>
#include <vistape/ops/layout.h>

#include "commands.h"

namespace vt::cli {
namespace {

struct Results {
  std::vector<std::string> names;
  std::vector<Scores> scores;
};

Results score_list(const Model& model, const Path& list) {
  const Task task = model.info().task;
  require(task != Task::classes, "eval",
          "list files hold image pairs; score a classifier on 'synthetic'");
  require(!std::filesystem::is_directory(list), "eval", list.string(),
          " is a folder; give a list file with one 'first second truth [scale]' a line");
  Results results;
  for (const ListedSample& sample : read_sample_list(list)) {
    require(task == Task::stereo || !sample.scale, sample.truth.string(),
            "the list gives a scale, as for disparity, but ", model.info().name, " estimates flow");
    const Batch pair = read_pair(sample.first, sample.second);
    const Tensor truth =
        task == Task::flow ? read_flow(sample.truth) : read_disparity(sample.truth, sample.scale);
    require(truth.shape().sub(truth.rank() - 2) == pair.first.shape().sub(2), sample.truth.string(),
            "is ", truth.size(-1), "x", truth.size(-2), " but its images are ", pair.first.size(3),
            "x", pair.first.size(2));
    results.names.push_back(sample.name);
    results.scores.push_back(
        score_samples(task, model.predict(pair.first, pair.second), unsqueeze(truth, 0))[0]);
  }
  return results;
}

Results score_synthetic(const Model& model) {
  Results results;
  for (const Batch& batch : held_out_scenes(model, default_scenes(model), false)) {
    for (const Scores& scores :
         score_samples(model.info().task, model.predict(batch.first, batch.second), batch.truth)) {
      results.names.push_back(detail::text("synthetic/", results.names.size()));
      results.scores.push_back(scores);
    }
  }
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
  std::cout << detail::json_text(
                   Json{{"samples", samples},
                        {"mean", with_scores(Json::object(), mean_scores(results.scores))}},
                   2)
            << '\n';
}

void print_table(const Results& results) {
  constexpr int kWidth = 9;
  const auto print_row = [](const std::string& name, const Scores& scores) {
    for (const auto& [figure, value] : scores)
      std::cout << std::setprecision(figure == "epe" ? 3 : 2) << std::setw(kWidth) << value;
    std::cout << "  " << name << '\n';
  };
  for (const auto& [figure, value] : results.scores[0]) std::cout << std::setw(kWidth) << figure;
  std::cout << "  sample\n" << std::fixed;
  for (size_t i = 0; i < results.names.size(); ++i) print_row(results.names[i], results.scores[i]);
  print_row("mean", mean_scores(results.scores));
}

}  // namespace

void run_eval(const Setup& setup, const EvalFlags& flags) {
  const LoadedModel loaded = flags.weights.load(setup.start());
  const Results results = flags.data == "synthetic" ? score_synthetic(*loaded.model)
                                                    : score_list(*loaded.model, flags.data);
  flags.json ? print_json(results) : print_table(results);
}

}  // namespace vt::cli
