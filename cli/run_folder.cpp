#include "run_folder.h"

#include <iostream>

#include <vistape/data/image.h>
#include <vistape/data/pictures.h>
#include <vistape/ops/ops.h>

#include "history.h"

namespace vt::cli {
namespace {

namespace fs = std::filesystem;

// The last of stem, stem-2, stem-3... that exists, and the first that does not.
std::pair<Path, Path> latest_and_unused(const Path& stem) {
  std::pair<Path, Path> folders(stem, stem);
  for (int number = 2; fs::exists(folders.second); ++number)
    folders = {folders.second, detail::text(stem.string(), "-", number)};
  return folders;
}

Tensor enlarged(const Tensor& picture) {
  const int64_t factor = std::max<int64_t>(1, 1024 / std::max(picture.size(1), picture.size(2)));
  return squeeze(resize(unsqueeze(picture, 0), {factor * picture.size(1), factor * picture.size(2)},
                        {Interpolation::nearest}),
                 0);
}

}  // namespace

Path RunFolder::place(const TrainFlags& flags) {
  if (!flags.out.empty()) return flags.out;
  const auto [latest, unused] = latest_and_unused(Path("runs") / flags.model);
  return flags.resume ? latest : unused;
}

RunFolder::RunFolder(Path path, const Model& model, std::vector<std::string> labels,
                     const TrainingData& data, const TensorFile& checkpoint)
    : path_(std::move(path)),
      model_(model),
      labels_(std::move(labels)),
      data_(data),
      is_ours_(!checkpoint.tensors.empty()),
      history_(history_in(checkpoint)) {
  write_file(path_ / ".writable", "");
  fs::remove(path_ / ".writable");
  // What a killed run was writing.
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    const std::string name = entry.path().filename().string();
    if ((name.starts_with(kCheckpoint) || name.starts_with(kModel)) && name.ends_with(".partial"))
      fs::remove(entry);
  }
}

void RunFolder::note(const TrainStatus& status) {
  // A row for each 0.2 % of the run keeps the files small however long it is.
  if (status.is_checkpoint || history_.empty() ||
      std::abs(status.progress - history_.back().progress) >= 0.002)
    history_.push_back(status);
}

void RunFolder::set_earlier_run_aside() {
  if (!fs::exists(path_ / kModel) && !fs::exists(path_ / kCheckpoint)) return;
  const Path aside = latest_and_unused(path_ / "earlier").second;
  fs::create_directory(aside);
  for (const char* name : {kCheckpoint, kModel, "metrics.csv", "loss.svg", "samples.png"}) {
    if (fs::exists(path_ / name)) fs::rename(path_ / name, aside / name);
  }
  std::cout << "\nmoved the files of an earlier run to " << aside.string() << '\n';
}

void RunFolder::save(TensorFile state, const std::string& flags) {
  const Tensor picture = samples();
  if (!std::exchange(is_ours_, true)) set_earlier_run_aside();
  state.metadata = metadata_of(model_, labels_);
  state.metadata["training"] = flags;
  add_history(state, history_);
  save_safetensors(path_ / kCheckpoint, state);
  save_model(path_ / kModel, model_, labels_);
  write_file(path_ / "metrics.csv", metrics_csv(history_));
  write_file(path_ / "loss.svg", loss_plot(history_));
  write_image(path_ / "samples.png", enlarged(picture));
}

// A row for each example. Those of a classifier run across instead, over the icons of their true
// and predicted classes.
Tensor RunFolder::samples() const {
  const bool is_classifier = model_.info().task == Task::classes;
  std::vector<std::vector<Tensor>> rows(is_classifier ? 3 : 0);
  for (const Batch& example : data_.examples) {
    const Tensor prediction = model_.predict(example.first, example.second);
    // No loss has yet been computed from the latest update, which may be the one that diverged.
    require(min(isfinite(prediction)).item() != 0, "train",
            "the model's output stopped being finite at step ", history_.back().step,
            "; try a lower learning rate");
    if (!is_classifier) {
      rows.push_back(comparison(example, prediction));
      continue;
    }
    rows[0].push_back(squeeze(example.first, 0));
    rows[1].push_back(data_.icon(std::llround(example.truth.item())));
    rows[2].push_back(data_.icon(std::llround(argmax(prediction, 1).item())));
  }
  return picture_grid(rows);
}

}  // namespace vt::cli
