#pragma once

#include <optional>

#include <vistape/models/weights.h>
#include <vistape/tensor/mode.h>

namespace vt::cli {

/// The flags that the commands share.
struct Setup {
  std::string device = "auto";
  std::string precision;
  uint64_t seed = 0;

  /// Seeds, sets the mode, and says so if "auto" finds no GPU.
  Device start() const;
};

struct WeightsFlags {
  std::string path;
  std::string model;
  ModelOptions options;

  LoadedModel load(Device device) const {
    return load_model(path, device, {parameter_dtype(mode().precision), model, options});
  }
};

struct TrainFlags {
  std::string model;
  std::string data = "synthetic";
  std::string out;
  std::string init;
  std::string crop;
  int64_t steps = 0;
  double minutes = 0;
  int64_t batch = 0;
  double lr = 0;
  ModelOptions options;
};

struct PredictFlags {
  WeightsFlags weights;
  std::vector<std::string> images;
  std::string output;
  std::string picture;
  std::string labels;
};

struct EvalFlags {
  WeightsFlags weights;
  std::string data;
  bool json = false;
};

void run_train(const Setup& setup, const TrainFlags& flags);
void run_predict(const Setup& setup, const PredictFlags& flags);
void run_eval(const Setup& setup, const EvalFlags& flags);
void run_info();

/// Two images as batches of one; throws, naming both sizes, if they differ.
Batch read_pair(const Path& first, const Path& second);

/// Synthetic scenes of a size that suits the model and its device.
SceneOptions default_scenes(const Model& model);
Batch synthetic_batch(Task task, const Generator& generator, const SceneOptions& scenes);
/// The same scenes whatever the seed, and never among those trained on.
std::vector<Batch> held_out_scenes(const Model& model, const SceneOptions& scenes,
                                   bool for_validation);

}  // namespace vt::cli
