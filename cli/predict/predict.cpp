#include <cmath>
#include <iomanip>
#include <iostream>
#include <numeric>

#include "pairs.h"

namespace vt::cli {
namespace {

void print_top_classes(const LoadedModel& loaded, const PredictFlags& flags) {
  std::vector<std::string> names = flags.labels.empty() ? loaded.labels : read_lines(flags.labels);
  while (!names.empty() && names.back().find_first_not_of(" \t,;\"") == std::string::npos)
    names.pop_back();
  const auto classes = static_cast<size_t>(loaded.model->info().options.at("classes"));
  require(names.empty() || names.size() == classes, "predict", "there are ", names.size(),
          " labels for ", classes, " classes");
  const Dataset one{Task::classes, "", std::vector<Sample>(1, {"", flags.images[0]})};
  Tensor logits;
  one.for_each_batch({.framing = loaded.model->framing()}, [&](const Batch& image, const Sample&) {
    logits = squeeze(loaded.model->predict(image.first), 0);
    return true;
  });
  const std::vector<float> chances = softmax(logits, 0).to_vector();
  require(std::isfinite(chances[0]), "predict", "the model's output is not finite");

  if (!flags.output.empty()) write_npy(flags.output, to(logits, DType::f32));

  std::vector<size_t> order(chances.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return chances[a] > chances[b]; });
  while (order.size() > 5) order.pop_back();
  for (const size_t index : order) {
    std::cout << std::fixed << std::setprecision(2) << std::setw(6) << 100 * chances[index]
              << " %  " << (names.empty() ? text("class ", index) : names[index]) << '\n';
  }
}

void require_fitting_flags(const ModelInfo& info, const PredictFlags& flags) {
  const bool is_classifier = info.task == Task::classes;
  for (const auto& [flag, is_given] : {std::pair("--picture", !flags.picture.empty()),
                                       {"--out-dir", !flags.out_dir.empty()},
                                       {"--resize", flags.resize != 1}})
    require(!is_classifier || !is_given, "predict", flag, " does not apply to a classifier");
  require(is_classifier || flags.labels.empty(), "predict",
          "--labels applies to classifiers, not to ", info.name);
  require(info.task == Task::flow || flags.max_flow == 0, "predict",
          "--max-flow applies to flow models, not to ", info.name);
  require(flags.calib.size() <= 2, "--calib", "takes one file, or one for each camera");
  const bool is_many = !flags.out_dir.empty(),
             is_calibrated = !flags.calib.empty() || flags.focal > 0;
  require(!is_many || (flags.depth + flags.cloud).empty(), "predict",
          "--depth and --cloud are for one pair; with --out-dir, give --depths or --clouds");
  const bool measures = !(flags.depth + flags.cloud).empty() || flags.depths || flags.clouds;
  const char* outputs = is_many ? "--depths or --clouds" : "--depth or --cloud";
  require(info.task == Task::stereo || !(measures || is_calibrated), "predict",
          "depth and calibrations apply to stereo models, not to ", info.name);
  require(measures || (flags.focal == 0 && std::isinf(flags.max_depth)), "predict",
          "--focal and --max-depth are for ", outputs, "; add one of them");
  require(!measures || is_calibrated, "predict", outputs,
          " needs --calib, or --focal and --baseline");
}

}  // namespace

void run_predict(const Setup& setup, const PredictFlags& flags) {
  const LoadedModel loaded = flags.weights.load(setup.start());
  const ModelInfo& info = loaded.model->info();
  require_fitting_flags(info, flags);
  if (!flags.out_dir.empty()) return predict_many(*loaded.model, flags);

  const bool is_classifier = info.task == Task::classes;
  const size_t images = is_classifier ? 1 : 2;
  require(flags.images.size() == images && !std::filesystem::is_directory(flags.images[0]),
          "predict", info.name, " takes ", images, " image(s), got ",
          flags.images.size() == images ? "a folder" : text(flags.images.size()),
          is_classifier ? "" : "; a folder or a list needs --out-dir",
          detail::video_advice(flags.images[0]));
  std::vector<Path> inputs = files_of(flags.weights);
  inputs.insert(inputs.end(), {flags.images.front(), flags.images.back(), flags.labels});
  inputs.insert(inputs.end(), flags.calib.begin(), flags.calib.end());
  const std::vector<Output> outputs = {{flags.output, result_kind(info.task)},
                                       {flags.picture, "image"},
                                       {flags.depth, "depth"},
                                       {flags.cloud, "cloud"}};
  require_writable(outputs, inputs);
  is_classifier ? print_top_classes(loaded, flags) : predict_pair(*loaded.model, flags, outputs);
}

}  // namespace vt::cli
