#pragma once

#include "outputs.h"
#include "training_data.h"

namespace vt::cli {

/// A run's statuses as CSV and as SVG. None of these takes an empty history.
std::string metrics_csv(const std::vector<TrainStatus>& history);
std::string loss_plot(const std::vector<TrainStatus>& history);
/// A checkpoint carries the history, so that a resumed run's files show all of it.
void add_history(TensorFile& checkpoint, const std::vector<TrainStatus>& history);
std::vector<TrainStatus> history_in(const TensorFile& checkpoint, Task task);

/// Where a training run leaves its weights, checkpoint, figures and pictures. A thread writes them
/// while training goes on.
class RunFolder {
 public:
  static constexpr const char* kModel = "model.safetensors";
  static constexpr const char* kBest = "best.safetensors";
  static constexpr const char* kCheckpoint = "checkpoint.safetensors";
  static constexpr const char* kFiles[] = {kCheckpoint,   kModel,     kBest,
                                           "metrics.csv", "loss.svg", "samples.png"};

  /// `checkpoint` is empty unless the run resumes.
  RunFolder(Path path, const Model& model, const std::vector<std::string>& labels,
            const SamplePicture& picture, const TensorFile& checkpoint);

  /// The model's present weights are the best so far; the first checkpoint writes them.
  void start_best(const Scores& scores);
  const Scores& best_scores() const { return best_scores_; }

  /// Throws if a write has failed.
  void note(const TrainStatus& status);
  /// Has every file written, and returns at once. If the disk is still busy with an earlier
  /// checkpoint, only the latest waits its turn. Earlier files of those names move to their own
  /// folder.
  void save(TensorFile state, const std::string& flags, std::vector<Tensor> predictions);
  /// Waits for the writes, and throws if one failed.
  void finish() { writes_.wait(); }

 private:
  struct Files {
    TensorFile best, checkpoint;
    std::vector<TrainStatus> history;
    std::vector<Tensor> predictions;
  };
  void set_earlier_run_aside();
  void write_waiting();

  Path path_;
  const Model& model_;
  std::map<std::string, std::string> metadata_;
  const SamplePicture& picture_;
  bool is_ours_;
  std::vector<TrainStatus> history_;
  Scores best_scores_;
  TensorFile best_;  // The writing thread's, in case its file is deleted.

  std::mutex mutex_;
  Files waiting_;
  WriteQueue writes_{1};  // Last, so that a run that fails still gets its last checkpoint.
};

}  // namespace vt::cli
