#include "run_folder.h"

#include <utility>

#include "run_lock.h"

namespace vt::cli {

namespace fs = std::filesystem;

RunFolder::RunFolder(Path path, const Model& model, const std::vector<std::string>& labels,
                     const SamplePicture& picture, const TensorFile& checkpoint)
    : path_(std::move(path)),
      model_(model),
      metadata_(metadata_of(model, labels)),
      picture_(picture),
      is_ours_(!checkpoint.tensors.empty()),
      history_(history_in(checkpoint, model.info().task)) {
  // What a killed run was writing.
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    const std::string name = entry.path().filename().string();
    const auto is_draft = [&](const char* file) {
      return name.starts_with(file) && name.ends_with(".partial");
    };
    if (std::any_of(std::begin(kFiles), std::end(kFiles), is_draft)) fs::remove(entry);
  }
}

void RunFolder::start_best(const Scores& scores) {
  best_scores_ = scores;
  const std::lock_guard lock(mutex_);
  waiting_.best = {host_copy(weights_of(model_)).tensors, metadata_};
}

void RunFolder::note(const TrainStatus& status) {
  writes_.wait(INT64_MAX);
  // A row for each 0.2 % of the run keeps the files small however long it is.
  if (status.is_checkpoint || history_.empty() ||
      std::abs(status.progress - history_.back().progress) >= 0.002)
    history_.push_back(status);
}

void RunFolder::set_earlier_run_aside() {
  std::vector<Path> earlier;
  for (const char* name : kFiles) {
    if (fs::is_regular_file(path_ / name)) earlier.push_back(path_ / name);
  }
  set_aside(path_, earlier);
  fs::remove(path_ / RunLock::kUnsaved);
}

void RunFolder::save(TensorFile state, const std::string& flags, std::vector<Tensor> predictions) {
  // No loss has yet been computed from the latest update, which may be the one that diverged.
  for (const Tensor& prediction : predictions) {
    require(min(isfinite(prediction)).item() != 0, "train",
            "the model's output stopped being finite at step ", history_.back().step,
            "; try a lower learning rate");
  }
  if (!std::exchange(is_ours_, true)) set_earlier_run_aside();
  state.metadata.insert(metadata_.begin(), metadata_.end());
  state.metadata["training"] = flags;
  add_history(state, history_);

  const std::lock_guard lock(mutex_);
  if (scores_beat(history_.back().validation, best_scores_)) {
    best_scores_ = history_.back().validation;
    waiting_.best = trained_weights(state);
  }
  waiting_ = {std::move(waiting_.best), std::move(state), history_, std::move(predictions)};
  writes_.add([this] { write_waiting(); });
}

void RunFolder::write_waiting() {
  std::unique_lock lock(mutex_);
  const Files files = std::exchange(waiting_, {});
  lock.unlock();
  if (files.history.empty()) return;
  // Before the checkpoint, since a run that resumes from that would not come by these again.
  if (!files.best.tensors.empty()) best_ = files.best;
  if (!files.best.tensors.empty() || (!best_.tensors.empty() && !fs::exists(path_ / kBest)))
    save_safetensors(path_ / kBest, best_);
  save_safetensors(path_ / kCheckpoint, files.checkpoint);
  save_safetensors(path_ / kModel, trained_weights(files.checkpoint));
  write_file(path_ / "metrics.csv", metrics_csv(files.history));
  write_file(path_ / "loss.svg", loss_plot(files.history));
  if (!files.predictions.empty())
    write_image(path_ / "samples.png", picture_.draw(files.predictions));
}

}  // namespace vt::cli
