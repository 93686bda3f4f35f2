#pragma once

#include <vistape/models/train.h>

// A training run's statuses, as files. None takes an empty history.
namespace vt::cli {

std::string metrics_csv(const std::vector<TrainStatus>& history);
/// As SVG.
std::string loss_plot(const std::vector<TrainStatus>& history);

/// A checkpoint carries the history, so that a resumed run's files show all of it.
void add_history(TensorFile& checkpoint, const std::vector<TrainStatus>& history);
std::vector<TrainStatus> history_in(const TensorFile& checkpoint, Task task);

}  // namespace vt::cli
