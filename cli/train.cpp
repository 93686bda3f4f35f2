#include <unistd.h>

#include <csignal>
#include <iomanip>
#include <iostream>

#include <vistape/engine/profiler.h>

#include "history.h"
#include "recipe.h"
#include "run_folder.h"
#include "saved_flags.h"

namespace vt::cli {
namespace {

volatile std::sig_atomic_t signalled = 0;

// A second signal ends the program at once, and leaves the last checkpoint whole.
void finish_on_signals() {
  struct sigaction action = {};
  action.sa_handler = [](int) { signalled = 1; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction before = {};
    sigaction(signal, nullptr, &before);
    // As under nohup.
    if (signal != SIGHUP || before.sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);
  }
  // Ctrl-C also ends whatever reads the output, and the checkpoint must still be written.
  std::signal(SIGPIPE, SIG_IGN);
}

// Saved weights keep their options. A classifier is fitted to the data, with a new head if the
// classes are others.
std::unique_ptr<Model> starting_model(const TrainFlags& flags, const Recipe& recipe, Device device,
                                      const LoadedModel& start,
                                      const std::vector<std::string>& labels) {
  ModelOptions options = flags.options;
  options.merge(ModelOptions(start.model ? start.model->info().options : recipe.options));
  if (!labels.empty()) {
    options["classes"] = static_cast<double>(labels.size());
    options["image_size"] =
        static_cast<double>(std::min(recipe.scenes.height, recipe.scenes.width));
    options["crop_share"] = 1;
  }
  std::unique_ptr<Model> model =
      make_model(flags.model, {device, parameter_dtype(mode().precision)}, options);
  if (!start.model) return model;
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
  return model;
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

}  // namespace

bool run_train(Setup setup, TrainFlags flags) {
  TensorFile checkpoint;
  bool is_finished = false;
  const Path path = RunFolder::place(flags);
  if (flags.resume) {
    flags.init = (path / RunFolder::kCheckpoint).string();
    require(std::filesystem::exists(flags.init), "--resume", "there is no ", flags.init,
            "; name the run's folder with --out");
    checkpoint = load_safetensors(flags.init);
    const std::vector<TrainStatus> history = history_in(checkpoint);
    is_finished = fill_in_flags(flags.init, checkpoint, setup, flags) && !history.empty() &&
                  history.back().progress >= 1;
  }
  if (setup.precision.empty())
    setup.precision = detail::text(fastest_precision(Device::parse(setup.device)));
  const Device device = setup.start();
  const Task task = task_of(flags.model);
  LoadedModel start;
  if (flags.resume) {
    start = detail::model_in(flags.init, checkpoint, device,
                             {parameter_dtype(mode().precision), flags.model, flags.options});
  } else if (!flags.init.empty()) {
    start = WeightsFlags{flags.init, flags.model, flags.options}.load(device);
  }
  if (is_finished) return end_finished_run(path, *start.model, start.labels);
  if (flags.data.empty()) flags.data = "synthetic";
  std::optional<Dataset> dataset;
  if (flags.data != "synthetic") dataset = open_dataset(flags.data, task);
  const std::vector<std::string> labels = dataset                 ? dataset->class_names
                                          : task == Task::classes ? shape_names()
                                                                  : std::vector<std::string>();

  Recipe recipe = settled_recipe(flags, device, start, dataset);
  const std::unique_ptr<Model> model =
      starting_model(flags, recipe, device, std::exchange(start, {}), labels);
  if (task == Task::stereo) recipe.scenes.reach = model->info().options.at("max_disparity");
  const uint64_t seed = setup.seed.value_or(0);
  TrainingData data = dataset ? file_data(*model, *dataset, recipe.scenes, seed, flags)
                              : synthetic_data(*model, recipe.scenes, seed);
  std::cout << "training " << flags.model << " (" << model->parameter_count() << " parameters) on "
            << device << " (" << describe(device) << ") in " << setup.precision << ", batches of "
            << flags.batch << "x" << flags.crop << ", peak rate " << flags.lr << std::endl;
  if (flags.profile) {
    print_profile(*model, data.job);
    return true;
  }

  RunFolder folder(path, *model, labels, data, checkpoint);
  const auto print_progress = progress_printer(std::cout, flags.batch, isatty(STDOUT_FILENO) != 0);
  data.job.report = [&](const TrainStatus& status) {
    print_progress(status);
    folder.note(status);
  };
  data.job.save = [&, saved = flags_as_json(setup, flags)](const TensorFile& state) {
    folder.save(state, saved);
  };
  data.job.interrupted = [] { return signalled != 0; };
  data.job.resume = std::move(checkpoint);
  finish_on_signals();
  const TrainStatus last = train(*model, data.job,
                                 {.steps = flags.steps,
                                  .minutes = flags.minutes,
                                  .lr = flags.lr,
                                  .capture = !flags.no_capture});
  if (last.progress < 1) {
    std::cout << "\nstopped after step " << last.step << "; go on with: vistape train "
              << flags.model << " --resume --out " << path << '\n';
    return false;
  }
  std::cout << "trained for " << last.step << " steps in " << std::fixed << std::setprecision(1)
            << last.seconds << " s\n";
  if (!last.is_checkpoint) return end_finished_run(path, *model, labels);
  if (!dataset) print_result(*model, held_out_scenes(*model, recipe.scenes, false));
  std::cout << "wrote model.safetensors, checkpoint.safetensors, metrics.csv, loss.svg and "
               "samples.png to "
            << path.string() << '\n';
  return true;
}

}  // namespace vt::cli
