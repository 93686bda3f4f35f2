#pragma once

#include <vistape/data/file.h>
#include <vistape/models/train.h>

namespace vt::cli {

/// Where a training run leaves model.safetensors, metrics.csv, loss.svg and samples.png.
class RunFolder {
 public:
  /// An empty `folder` picks a new one under runs/. Throws now if it cannot be written.
  RunFolder(const Path& folder, const Model& model, Batch examples);

  /// Notes the status, and at a checkpoint writes every file.
  void update(const TrainStatus& status);
  const Path& path() const { return path_; }

 private:
  void write_metrics() const;
  void write_loss_plot() const;
  void write_samples(const Tensor& prediction) const;

  Path path_;
  const Model& model_;
  Batch examples_;
  std::vector<TrainStatus> history_;
};

}  // namespace vt::cli
