#include <chrono>
#include <utility>

#include <vistape/engine/capture.h>
#include <vistape/engine/graph.h>
#include <vistape/models/train.h>
#include <vistape/models/training_state.h>
#include <vistape/ops/layout.h>

namespace vt {
namespace {

constexpr double kBurstSeconds = 0.25;
constexpr size_t kLongestBurst = 500;

// From each step's loss and gradient norm.
double mean_loss(const std::vector<Tensor>& results, int64_t last_step) {
  const std::vector<double> values = concat(results, 0).to_vector<double>();
  double total = 0;
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    const int64_t step = last_step - std::ssize(results) + 1 + i;
    require(std::isfinite(values[2 * i]), "train", "the loss became ",
            std::isnan(values[2 * i]) ? NAN : values[2 * i], " at step ", step,
            "; try a lower learning rate");
    require(std::isfinite(values[2 * i + 1]), "train",
            "the gradients stopped being finite at step ", step, "; try a lower learning rate");
    total += values[2 * i];
  }
  return total / static_cast<double>(results.size());
}

double progress_at(const TrainOptions& options, int64_t step, double seconds) {
  const double by_steps =
      options.steps > 0 ? static_cast<double>(step) / static_cast<double>(options.steps) : 0;
  return std::min(1.0,
                  std::max(by_steps, options.minutes > 0 ? seconds / (60 * options.minutes) : 0));
}

Scores validated(const Module& module, const TrainJob& job) {
  if (!job.validate) return {};
  const NoGrad pause;
  module.set_training(false);
  Scores scores = job.validate();
  module.set_training(true);
  return scores;
}

}  // namespace

TrainStatus train(const Module& module, const TrainJob& job, const TrainOptions& options) {
  require(options.steps >= 0 && options.minutes >= 0 && (options.steps > 0 || options.minutes > 0),
          "train", "steps or minutes must be positive, got ", options.steps, " and ",
          options.minutes);
  require(job.loss && options.schedule && options.checkpoints > 0, "train",
          "needs a loss, a schedule and at least one checkpoint");
  AdamW optimizer(module.parameters(), {.lr = options.lr, .weight_decay = options.weight_decay});
  TrainStatus status;
  detail::TrainingState state{module, optimizer, job.generators, status};
  state.generators.insert(state.generators.begin(), default_generator(module.device()));
  if (!job.resume.tensors.empty()) state.restore(job.resume);
  status.progress = progress_at(options, status.step, status.seconds);
  module.set_training(true);

  const std::function<Tensor()> one_step = [&] {
    optimizer.zero_grad();
    Graph graph;
    const Tensor loss = job.loss();
    graph.backward(loss);
    Tensor result =
        stack({reshape(detach(loss), {}), optimizer.clip_grad_norm(options.max_grad_norm)});
    optimizer.step();
    return result;
  };
  CapturedStep captured(module.device(), one_step);
  const auto elapsed = [before = status.seconds, start = std::chrono::steady_clock::now()] {
    return before + std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  const auto checkpoints_passed = [&] {
    return static_cast<int>(status.progress * options.checkpoints);
  };

  // Reading a loss makes the host wait for the device, so steps are queued in bursts and read
  // together. Within a burst, the time is judged from the pace of the one before.
  double pace = kBurstSeconds;
  double last_checkpoint = status.seconds;
  double closing_seconds = 0;  // What a checkpoint takes: the last one must fit in the time too.
  for (bool stopping = false; status.progress < 1 && !stopping;) {
    const double began = elapsed();
    const int passed = checkpoints_passed();
    std::vector<Tensor> results;
    for (double spent = 0; spent < kBurstSeconds && results.size() < kLongestBurst &&
                           checkpoints_passed() == passed && !stopping;) {
      status.lr = options.lr * options.schedule(status.progress);
      optimizer.set_learning_rate(status.lr);
      if (job.prepare) job.prepare(status.step);
      results.push_back(options.capture ? captured() : one_step());
      spent = std::max(elapsed() - began, pace * static_cast<double>(results.size()));
      status.progress = std::max(
          status.progress, progress_at(options, ++status.step, began + spent + closing_seconds));
      stopping = job.interrupted && job.interrupted();
    }
    status.loss = mean_loss(results, status.step);
    const double now = elapsed();
    pace = (now - began) / static_cast<double>(results.size());

    status.is_checkpoint = checkpoints_passed() > passed || stopping ||
                           now - last_checkpoint >= 60 * options.checkpoint_minutes;
    if (status.is_checkpoint) status.validation = validated(module, job);
    status.seconds = elapsed();
    if (job.report) job.report(status);
    if (!status.is_checkpoint) continue;
    if (job.save) job.save(state.saved());
    last_checkpoint = elapsed();
    closing_seconds = pace + 1.5 * (last_checkpoint - now);
  }
  return status;
}

}  // namespace vt
