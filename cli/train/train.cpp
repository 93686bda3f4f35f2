#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <csignal>
#include <iomanip>
#include <iostream>
#include <utility>

#include "eval/scoring.h"
#include "run_folder.h"
#include "run_lock.h"
#include "starting_point.h"
#include "wait_watch.h"

namespace vt::cli {
namespace {

std::atomic<bool> signalled = false;

// A closing terminal and `timeout` repeat their signals at once, so only a second Ctrl-C, a second
// or more after the first, ends the program. The last checkpoint then stays whole.
void note_signal(int signal) {
  using Clock = std::chrono::steady_clock;
  static constinit std::atomic<Clock::time_point> first_ctrl_c = Clock::time_point::max();
  signalled = true;
  if (signal != SIGINT) return;
  Clock::time_point first = Clock::time_point::max();
  if (first_ctrl_c.compare_exchange_strong(first, Clock::now())) return;
  if (Clock::now() - first < std::chrono::seconds(1)) return;
  std::signal(SIGINT, SIG_DFL);
  std::raise(SIGINT);
}

void finish_on_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) std::signal(signal, note_signal);
  // Under nohup it stays ignored.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) std::signal(SIGHUP, note_signal);
  // Ctrl-C also ends whatever reads the output, and the checkpoint must still be written.
  std::signal(SIGPIPE, SIG_IGN);
}

void print_profile(const Model& model, TrainJob job) {
  constexpr int64_t kWarmUp = 2;
  constexpr int64_t kSteps = 10;
  std::optional<Profiler> profiler;
  job.validate = {};
  job.prepare = [&, prepare = job.prepare](int64_t step) {
    if (step == kWarmUp) profiler.emplace(model.device());
    if (prepare) prepare(step);
  };
  train(model, job, {.steps = kWarmUp + kSteps, .lr = 0, .checkpoints = 1});
  if (profiler) std::cout << "totals of " << kSteps << " steps, not captured:\n" << *profiler;
}

void print_result(const Model& model, const std::vector<Batch>& unseen) {
  constexpr const char* kGuesses[] = {"zero flow", "best constant", "commonest class"};
  const Task task = model.info().task;
  const auto [figure, value] = evaluate(model, unseen)[0];
  std::cout << "on unseen synthetic data: " << figure << ' ' << std::fixed << std::setprecision(3)
            << value << " (" << kGuesses[static_cast<int>(task)] << ": "
            << blind_guess_scores(task, unseen)[0].second << ")\n";
}

bool end_finished_run(const Path& folder, const Model& model,
                      const std::vector<std::string>& labels) {
  // It may have been killed between its last two files.
  save_model(folder / RunFolder::kModel, model, labels);
  std::cout << "this run was already finished; give more --steps or --minutes to go on\n";
  return true;
}

std::string main_figure(const Scores& scores) {
  return text("val ", scores[0].first, ' ', std::fixed, std::setprecision(3), scores[0].second);
}

// Gives the weights that the run starts from their place among the candidates for the best. To
// resume, the best so far are scored again, since the validation set may have changed; train() then
// puts the checkpoint's weights back.
void score_starting_weights(const Model& model, const TrainJob& job, const Path& path, bool resumes,
                            RunFolder& folder) {
  const Path best = path / RunFolder::kBest;
  try {
    if (resumes && std::filesystem::exists(best))
      load_weights(model, load_safetensors(best), best.string());
  } catch (const Error& error) {
    print_warning("the best weights so far are lost", error.what());
    set_aside(path, {best});
  }
  const Scores scores = job.validate();
  folder.start_best(scores);
  if (resumes) return;
  folder.note({.loss = NAN, .validation = scores, .is_checkpoint = true});
  std::cout << "step 0  " << main_figure(scores) << std::endl;
}

TrainStatus train_by_flags(const Model& model, TrainJob job, const TrainFlags& flags,
                           TensorFile checkpoint) {
  job.interrupted = [] { return signalled.load(); };
  job.resume = std::move(checkpoint);
  finish_on_signals();
  return train(model, job,
               {.steps = flags.steps,
                .minutes = flags.minutes,
                .lr = flags.lr,
                .weight_decay = flags.weight_decay.value_or(TrainOptions().weight_decay),
                .capture = !flags.no_capture,
                .accumulate = flags.accumulate,
                .ema = flags.ema.value_or(0),
                .muon = flags.optimizer == "muon"});
}

TrainStatus train_into(RunFolder& folder, const Model& model, const TrainingData& data,
                       const Setup& setup, const TrainFlags& flags, TensorFile checkpoint) {
  // mpirun gives its processes a terminal even when it writes to a log.
  const bool is_terminal = isatty(STDOUT_FILENO) != 0 && !Ranks::newest()->is_launched();
  const auto print_progress =
      progress_printer(std::cout, flags.batch * flags.accumulate, is_terminal);
  WaitWatch watch;
  TrainJob job = data.job;
  std::vector<Tensor> predictions;
  job.validate = [&] {  // Here the model has its averaged weights.
    Scores scores = data.job.validate ? data.job.validate() : Scores();
    predictions = data.picture.predict(model);
    return scores;
  };
  job.report = [&](const TrainStatus& status) {
    print_progress(status);
    if (data.loader) watch.note(status, data.loader->stats());
    folder.note(status);
  };
  job.save = [&, saved = flags_as_json(setup, flags)](const TensorFile& state) {
    folder.save(state, saved, predictions);
  };
  TrainStatus last = train_by_flags(model, job, flags, std::move(checkpoint));
  folder.finish();
  return last;
}

void print_files(const Path& path, const Scores& best, const TrainStatus& last) {
  std::cout << "wrote model.safetensors, " << (best.empty() ? "" : "best.safetensors, ")
            << "checkpoint.safetensors, metrics.csv, loss.svg and samples.png to " << path.string()
            << '\n';
  if (scores_beat(best, last.validation))
    std::cout << "best.safetensors, with " << main_figure(best) << ", beats the last weights\n";
}

// Only the leader claims the folder, and writes there.
bool train_among(const Ranks& ranks, Setup& setup, TrainFlags& flags) {
  std::optional<RunLock> lock;
  if (ranks.leads()) lock.emplace(flags);
  const Path path = ranks.gather(lock ? lock->path().string() : "")[0];
  StartingPoint start = starting_point(path, setup, flags);
  if (start.is_finished)
    return !lock || end_finished_run(path, *start.saved.model, start.saved.labels);
  const Task task = task_of(flags.model);
  std::optional<Dataset> dataset;
  if (flags.data != "synthetic") dataset = open_dataset(flags.data, task);
  const std::vector<std::string> labels = dataset                 ? dataset->class_names
                                          : task == Task::classes ? shape_names()
                                                                  : std::vector<std::string>();

  TrainingRecipe recipe = settled_recipe(flags, start.device, start.saved, dataset, ranks.share());
  ranks.require_same("data", text(flags.samples, " samples, with crops of ", flags.crop));
  const auto parts = continued_split(start.before, dataset, recipe.scenes, flags);
  const std::unique_ptr<Model> model =
      starting_model(flags, recipe, start.device, std::exchange(start.saved, {}), labels);
  freeze_parts(*model, flags);
  if (task == Task::stereo) recipe.scenes.reach = model->max_disparity();
  const TrainingData data =
      training_data(*model, labels, parts, recipe.scenes, setup.seed.value_or(0), flags);
  std::cout << "training " << flags.model << " (" << model->parameter_count() << " parameters) on "
            << start.device << " (" << describe(start.device) << ") in " << setup.precision
            << ", batches of " << flags.batch << "x" << flags.crop
            << (ranks.is_launched() ? text(" over ", ranks.share().count, " process(es)") : "")
            << ", peak rate " << flags.lr << std::endl;
  if (flags.profile) {
    print_profile(*model, data.job);
    return true;
  }
  if (!lock) {
    train_by_flags(*model, data.job, flags, std::move(start.checkpoint));
    return true;
  }

  lock->begin_training();
  RunFolder folder(path, *model, labels, data.picture, start.checkpoint);
  if (!flags.init.empty() && data.job.validate)
    score_starting_weights(*model, data.job, path, flags.resume, folder);
  const TrainStatus last =
      train_into(folder, *model, data, setup, flags, std::move(start.checkpoint));
  if (last.progress < 1) {
    std::cout << "\nstopped after step " << last.step << "; go on with: vistape train "
              << flags.model << " --resume --out " << path << '\n';
    return false;
  }
  std::cout << "trained for " << last.step << " steps in " << std::fixed << std::setprecision(1)
            << last.seconds << " s\n";
  if (!last.is_checkpoint) return end_finished_run(path, *model, labels);
  if (!dataset) print_result(*model, held_out_scenes(*model, recipe.scenes, false));
  print_files(path, folder.best_scores(), last);
  return true;
}

}  // namespace

bool run_train(Setup setup, TrainFlags flags) {
  const Ranks ranks(setup.device);
  ranks.require_same("flags", flags.typed);
  if (ranks.device().is_cuda() || !ranks.leads()) setup.device = text(ranks.device());
  if (!ranks.leads())
    require(std::freopen("/dev/null", "w", stdout) != nullptr, "/dev/null", "cannot be opened");
  const bool is_whole = train_among(ranks, setup, flags);
  std::cout.flush();
  ranks.finish();
  return is_whole;
}

}  // namespace vt::cli
