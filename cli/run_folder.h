#pragma once

#include "training_data.h"

namespace vt::cli {

/// Where a training run leaves its weights, checkpoint, figures and pictures.
class RunFolder {
 public:
  static constexpr const char* kModel = "model.safetensors";
  static constexpr const char* kCheckpoint = "checkpoint.safetensors";

  /// --out; or under runs/, a new folder or, to resume, the model's latest.
  static Path place(const TrainFlags& flags);

  /// Throws now if the folder cannot be written. `checkpoint` is empty unless the run resumes.
  RunFolder(Path path, const Model& model, std::vector<std::string> labels,
            const TrainingData& data, const TensorFile& checkpoint);

  void note(const TrainStatus& status);
  /// Writes every file. Those of an earlier run move to a folder of their own.
  void save(TensorFile state, const std::string& flags);

 private:
  void set_earlier_run_aside();
  Tensor samples() const;

  Path path_;
  const Model& model_;
  std::vector<std::string> labels_;
  const TrainingData& data_;
  bool is_ours_;
  std::vector<TrainStatus> history_;
};

}  // namespace vt::cli
