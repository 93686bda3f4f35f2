#pragma once

#include "outputs.h"

// `predict` with a flow or stereo model.
namespace vt::cli {

inline const char* result_kind(Task task) {
  return task == Task::classes ? "logits" : task == Task::flow ? "flow" : "disparity";
}

void predict_pair(const Model& model, const PredictFlags& flags,
                  const std::vector<Output>& outputs);
/// For --out-dir. Threads read and write beside the model.
void predict_many(const Model& model, const PredictFlags& flags);

}  // namespace vt::cli
