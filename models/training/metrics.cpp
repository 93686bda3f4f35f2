#include <cmath>

#include <vistape/engine/graph.h>
#include <vistape/models/metrics.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/ops.h>

namespace vt {
namespace {

// A figure's name, and its value for each sample.
using Columns = std::vector<std::pair<std::string, Tensor>>;

Columns pixel_scores(Task task, const Tensor& prediction, const Tensor& truth) {
  require(prediction.shape() == truth.shape() && truth.rank() == (task == Task::flow ? 4 : 3),
          "score_samples",
          "prediction and truth must both be [N, 2, H, W] for flow or [N, H, W] for stereo, got ",
          prediction.shape(), " and ", truth.shape());
  const auto length = [&](const Tensor& x) { return task == Task::flow ? norm(x, 1) : abs(x); };
  const Tensor exact = to(truth, prediction.options(DType::f64, prediction.layout()));
  const Tensor size = length(exact);
  const Tensor error = length(prediction - exact);
  const Tensor known = isfinite(size);
  const Tensor count = sum(known, {1, 2});
  const auto mean_of = [&](const Tensor& x) {
    return sum(where(known, to(x, DType::f64), 0), {1, 2}) / count;
  };
  // Phrased so that a NaN prediction counts as wrong.
  const auto rate_over = [&](const Operand& limit) {
    return 100 * mean_of(logical_not(error <= limit));
  };
  const Tensor outliers = rate_over(maximum(0.05 * size, 3));
  const Tensor epe = mean_of(where(isfinite(error), error, INFINITY));
  if (task == Task::flow) return {{"epe", epe}, {"fl_all", outliers}};
  return {{"epe", epe},
          {"bad1", rate_over(1)},
          {"bad2", rate_over(2)},
          {"bad3", rate_over(3)},
          {"d1", outliers}};
}

template <class Predict>
Scores scores_of(Task task, const std::vector<Batch>& batches, const Predict& predict) {
  std::vector<Scores> all;
  for (const Batch& batch : batches)
    std::ranges::copy(score_samples(task, predict(batch), batch.truth), std::back_inserter(all));
  return mean_scores(all);
}

}  // namespace

std::vector<Scores> score_samples(Task task, const Tensor& prediction, const Tensor& truth) {
  const NoGrad pause;
  Columns columns;
  if (task == Task::classes) {
    require(prediction.rank() == 2 && truth.shape() == Shape(prediction.size(0)), "score_samples",
            "needs logits [N, classes] and labels [N], got ", prediction.shape(), " and ",
            truth.shape());
    columns = {{"accuracy", 100.0 * equal(argmax(prediction, 1), to(truth, prediction.device()))}};
  } else {
    columns = pixel_scores(task, prediction, truth);
  }
  std::vector<Scores> samples(truth.size(0));
  for (const auto& [name, column] : columns) {
    const std::vector<double> values = column.to_vector<double>();
    for (size_t i = 0; i < samples.size(); ++i) samples[i].emplace_back(name, values[i]);
  }
  return samples;
}

std::vector<Scores> score_samples(Task task, const FieldEstimate& estimate, const Tensor& truth) {
  std::vector<Scores> samples = score_samples(task, estimate.field, truth);
  if (!estimate.confidence.defined()) return samples;
  const Tensor exact = to(truth, estimate.confidence.device());
  const Tensor known = isfinite(task == Task::flow ? sum(exact, 1) : exact);
  require_shape("score_samples", "the confidence", estimate.confidence, known.shape());
  const Tensor trust = where(isfinite(estimate.confidence), estimate.confidence, -INFINITY);
  // By rank, so that exactly a fifth goes however many pixels are equally sure.
  const Tensor doubtful_first =
      sort(reshape(where(known, trust, INFINITY), {truth.size(0), -1})).indices;
  const Tensor ranks = reshape(sort(doubtful_first).indices, known.shape());
  const Tensor kept = FieldEstimate{exact, 5 * (ranks + 1) > sum(known, {1, 2}, true)}.trusted();
  for (size_t i = 0; const Scores& sure : score_samples(task, estimate.field, kept)) {
    for (const auto& [name, value] : {sure[0], sure[task == Task::flow ? 1 : 2]})
      samples[i].emplace_back(name + "_80", value);
    ++i;
  }
  return samples;
}

Scores mean_scores(const std::vector<Scores>& samples, const std::vector<double>& weights) {
  require(!samples.empty(), "mean_scores", "there are no samples");
  require(weights.empty() || weights.size() == samples.size(), "mean_scores", "there are ",
          weights.size(), " weights for ", samples.size(), " samples");
  Scores means = samples[0];
  for (size_t figure = 0; figure < means.size(); ++figure) {
    double total = 0;
    double counted = 0;
    for (size_t i = 0; i < samples.size(); ++i) {
      const double score = samples[i].at(figure).second;
      if (std::isnan(score)) continue;
      const double weight = weights.empty() ? 1 : weights[i];
      total += weight * score;
      counted += weight;
    }
    means[figure].second = counted > 0 ? total / counted : NAN;
  }
  return means;
}

Scores evaluate(const Model& model, const std::vector<Batch>& batches) {
  return scores_of(model.info().task, batches,
                   [&](const Batch& batch) { return model.predict(batch.first, batch.second); });
}

Scores blind_guess_scores(Task task, const std::vector<Batch>& batches) {
  std::vector<float> known;
  for (const Batch& batch : batches)
    for (const float value : task == Task::flow ? std::vector<float>() : batch.truth.to_vector())
      if (std::isfinite(value)) known.push_back(value);
  if (task == Task::classes) {
    std::map<float, int64_t> counts;
    int64_t most = 0;
    for (const float label : known) most = std::max(most, ++counts[label]);
    return {{"accuracy", 100.0 * most / known.size()}};
  }
  const auto middle = known.begin() + std::ssize(known) / 2;
  std::nth_element(known.begin(), middle, known.end());
  const float guess = known.empty() ? 0 : *middle;
  return scores_of(task, batches, [&](const Batch& batch) {
    return full(batch.truth.shape(), guess, batch.truth.options());
  });
}

bool scores_beat(const Scores& scores, const Scores& than) {
  const auto cost = [](const Scores& of) {
    if (of.empty() || std::isnan(of[0].second)) return double{INFINITY};
    return of[0].first == "accuracy" ? -of[0].second : of[0].second;
  };
  return cost(scores) < cost(than);
}

void BenchmarkScores::add(Task task, const std::string& layout, const Tensor& prediction,
                          const Tensor& truth, const Scores& scores) {
  const auto add_to = [&](std::string_view protocol, const Scores& figures, double weight = 1) {
    Row& row = protocols_[text(layout, ", ", protocol)];
    row.scores.push_back(figures);
    row.weights.push_back(weight);
  };
  const double known = sum(isfinite(truth)).item();
  if (known == 0) return;
  layouts_[layout].scores.push_back(scores);
  if (layout.starts_with("KITTI")) add_to("all pixels pooled", scores, known);
  if (layout == "KITTI 2012") {
    Scores figures = scores;
    if (task == Task::flow) {
      // An error's length, scored as a disparity whose truth is 0.
      const Tensor exact = to(truth, prediction.device());
      figures.push_back(
          score_samples(Task::stereo, norm(prediction - exact, 1), 0 * sum(exact, 1))[0][3]);
    }
    add_to("mean over images", figures);
  }
  if (task == Task::stereo && layout.starts_with("Scene Flow"))
    add_to("disparities under 192",
           score_samples(task, prediction, where(truth < 192, truth, NAN))[0]);
}

std::map<std::string, Scores> BenchmarkScores::rows() const {
  std::map<std::string, Row> all = protocols_;
  if (layouts_.size() > 1) all.insert(layouts_.begin(), layouts_.end());
  std::map<std::string, Scores> means;
  for (const auto& [name, row] : all) means[name] = mean_scores(row.scores, row.weights);
  return means;
}

}  // namespace vt
