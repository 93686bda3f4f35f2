#include <vistape/models/train.h>

#include <chrono>
#include <iomanip>
#include <utility>

#include <vistape/engine/graph.h>
#include <vistape/engine/optimizer.h>

namespace vt {
namespace {

constexpr double kSecondsBetweenReports = 0.25;

// Reading a loss makes the host wait for the device, so steps queue up and are read together.
class PendingSteps {
 public:
  void add(const Tensor& loss, const Tensor& gradient_norm) {
    steps_.emplace_back(detach(loss), gradient_norm);
  }

  double take_mean_loss(int64_t last_step) {
    double total = 0;
    int64_t step = last_step - std::ssize(steps_);
    for (const auto& [loss, gradient_norm] : steps_) {
      ++step;
      const double value = loss.item();
      require(std::isfinite(value), "train", "the loss became ", value, " at step ", step,
              "; try a lower learning rate");
      require(std::isfinite(gradient_norm.item()), "train",
              "the gradients stopped being finite at step ", step, "; try a lower learning rate");
      total += value;
    }
    const double mean = total / static_cast<double>(steps_.size());
    steps_.clear();
    return mean;
  }

 private:
  std::vector<std::pair<Tensor, Tensor>> steps_;
};

Scores validated(const Module& module, const TrainJob& job) {
  if (!job.validate) return {};
  const NoGrad pause;
  module.set_training(false);
  Scores scores = job.validate();
  module.set_training(true);
  return scores;
}

std::string clock_time(double seconds) {
  const int64_t whole = std::llround(seconds);
  return detail::text(whole / 60, ":", std::setfill('0'), std::setw(2), whole % 60);
}

}  // namespace

TrainStatus train(const Module& module, const TrainJob& job, const TrainOptions& options) {
  require(options.steps >= 0 && options.minutes >= 0 && (options.steps > 0 || options.minutes > 0),
          "train", "steps or minutes must be positive, got ", options.steps, " and ",
          options.minutes);
  require(job.loss && options.schedule && options.checkpoints > 0, "train",
          "needs a loss, a schedule and at least one checkpoint");
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  AdamW optimizer(module.parameters(), {.lr = options.lr, .weight_decay = options.weight_decay});
  module.set_training(true);

  TrainStatus status;
  PendingSteps pending;
  double closing_seconds = 0;  // What a checkpoint takes: the last one must fit in the time too.
  for (int passed = 0; status.progress < 1;) {
    status.lr = options.lr * options.schedule(status.progress);
    optimizer.set_learning_rate(status.lr);
    optimizer.zero_grad();
    {
      Graph graph;
      const Tensor loss = job.loss();
      graph.backward(loss);
      pending.add(loss, optimizer.clip_grad_norm(options.max_grad_norm));
    }
    optimizer.step();

    const double now = elapsed();
    const auto done = static_cast<double>(++status.step);
    const double by_steps = options.steps > 0 ? done / static_cast<double>(options.steps) : 0;
    const double by_time =
        options.minutes > 0 ? (now + now / done + closing_seconds) / (60 * options.minutes) : 0;
    status.progress = std::clamp(std::max(by_steps, by_time), status.progress, 1.0);
    const auto reached = static_cast<int>(status.progress * options.checkpoints);
    status.is_checkpoint = reached > std::exchange(passed, reached);
    if (!status.is_checkpoint && now < status.seconds + kSecondsBetweenReports) continue;

    status.loss = pending.take_mean_loss(status.step);
    if (status.is_checkpoint) status.validation = validated(module, job);
    status.seconds = elapsed();
    if (job.report) job.report(status);
    if (status.is_checkpoint) closing_seconds = 1.5 * (elapsed() - now);
  }
  return status;
}

std::function<void(const TrainStatus&)> progress_printer(std::ostream& out, int64_t batch_size,
                                                         bool is_terminal) {
  return [&out, batch_size, is_terminal](const TrainStatus& status) {
    if (!is_terminal && !status.is_checkpoint) return;
    std::ostringstream line;
    line << std::fixed << "step " << status.step << "  loss " << std::setprecision(4)
         << status.loss;
    if (!status.validation.empty())
      line << "  val " << status.validation[0].first << ' ' << std::setprecision(3)
           << status.validation[0].second;
    line << "  "
         << std::setprecision(
                status.seconds > static_cast<double>(status.step * batch_size) / 10 ? 2 : 0)
         << static_cast<double>(status.step * batch_size) / status.seconds << " samples/s  "
         << clock_time(status.seconds * (1 - status.progress) / status.progress) << " left";
    out << (is_terminal ? "\r\033[K" : "") << line.str()
        << (is_terminal && status.progress < 1 ? "" : "\n") << std::flush;
  };
}

}  // namespace vt
