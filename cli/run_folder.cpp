#include "run_folder.h"

#include <iomanip>

#include <vistape/data/image.h>
#include <vistape/data/pictures.h>
#include <vistape/models/weights.h>
#include <vistape/ops/ops.h>

namespace vt::cli {
namespace {

Path unused_folder(const std::string& name) {
  Path folder = Path("runs") / name;
  for (int number = 2; std::filesystem::exists(folder); ++number)
    folder = Path("runs") / detail::text(name, "-", number);
  return folder;
}

Tensor sample_of(const Tensor& batch, int64_t index) {
  return squeeze(slice(batch, 0, index, index + 1), 0);
}

Tensor enlarged(const Tensor& picture) {
  const int64_t factor = std::max<int64_t>(1, 1024 / std::max(picture.size(1), picture.size(2)));
  return squeeze(resize(unsqueeze(picture, 0), {factor * picture.size(1), factor * picture.size(2)},
                        {Interpolation::nearest}),
                 0);
}

}  // namespace

RunFolder::RunFolder(const Path& folder, const Model& model, Batch examples)
    : path_(folder.empty() ? unused_folder(model.info().name) : folder),
      model_(model),
      examples_(std::move(examples)) {
  const Path probe = path_ / ".writable";
  write_file(probe, "");
  std::filesystem::remove(probe);
}

void RunFolder::update(const TrainStatus& status) {
  // A row for each 0.2 % of the run keeps the files small however long it is.
  if (status.is_checkpoint || history_.empty() ||
      status.progress >= history_.back().progress + 0.002)
    history_.push_back(status);
  if (!status.is_checkpoint) return;
  // No loss has yet been computed from the latest update, which may be the one that diverged.
  const Tensor prediction = model_.predict(examples_.first, examples_.second);
  require(min(isfinite(prediction)).item() != 0, "train",
          "the model's output stopped being finite at step ", status.step,
          "; try a lower learning rate");
  save_model(path_ / "model.safetensors", model_,
             model_.info().task == Task::classes ? shape_names() : std::vector<std::string>());
  write_metrics();
  write_loss_plot();
  write_samples(prediction);
}

void RunFolder::write_metrics() const {
  const Scores& figures = history_.back().validation;
  std::ostringstream csv;
  csv << "step,seconds,lr,loss";
  for (const auto& [name, value] : figures) csv << ",val_" << name;
  for (const TrainStatus& row : history_) {
    csv << '\n' << row.step << ',' << row.seconds << ',' << row.lr << ',' << row.loss;
    for (size_t i = 0; i < figures.size(); ++i)
      csv << ',' << (row.is_checkpoint ? detail::text(row.validation[i].second) : "");
  }
  write_file(path_ / "metrics.csv", csv.str() + '\n');
}

void RunFolder::write_loss_plot() const {
  double low = INFINITY;
  double high = -low;
  const auto height_of = [](const TrainStatus& row) {
    return std::log10(std::max(row.loss, 1e-12));
  };
  for (const TrainStatus& row : history_) {
    low = std::min(low, height_of(row) - 0.01);
    high = std::max(high, height_of(row) + 0.01);
  }
  const auto last_step = static_cast<double>(history_.back().step);
  std::ostringstream svg;
  svg << R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 360" font-family="sans-serif" font-size="12">)"
      << R"(<rect width="640" height="360" fill="white"/><text x="70" y="20">Training loss by step</text>)"
      << '\n';
  for (int tick = 0; tick <= 4; ++tick) {
    const int y = 320 - 72 * tick;
    svg << "<path d='M70 " << y << "H610' stroke='#ddd'/><text x='62' y='" << y + 4
        << "' text-anchor='end'>" << std::setprecision(3)
        << std::pow(10, low + (high - low) * tick / 4) << "</text><text x='" << 70 + 135 * tick
        << "' y='342' text-anchor='middle'>" << std::llround(last_step * tick / 4) << "</text>\n";
  }
  svg << "<polyline fill='none' stroke='#1f6fc4' stroke-width='1.5' points='"
      << std::setprecision(5);
  for (const TrainStatus& row : history_) {
    svg << 70 + 540 * static_cast<double>(row.step) / last_step << ','
        << 320 - 288 * (height_of(row) - low) / (high - low) << ' ';
  }
  write_file(path_ / "loss.svg", svg.str() + "'/></svg>\n");
}

// A row for each example: the images, the truth, the prediction. Classes are drawn as icons, and
// their examples run across instead.
void RunFolder::write_samples(const Tensor& prediction) const {
  const Task task = model_.info().task;
  const Tensor& images = examples_.first;

  std::vector<std::vector<Tensor>> rows;
  if (task == Task::classes) {
    const auto icons = [&](const Tensor& labels) {
      return shape_icons(labels, images.size(2), images.size(3));
    };
    for (const Tensor& batch : {images, icons(examples_.truth), icons(argmax(prediction, 1))}) {
      rows.emplace_back();
      for (int64_t i = 0; i < batch.size(0); ++i) rows.back().push_back(sample_of(batch, i));
    }
  }
  for (int64_t i = 0; task != Task::classes && i < images.size(0); ++i) {
    const auto paint = task == Task::flow ? flow_picture : disparity_picture;
    const Tensor truth = sample_of(examples_.truth, i);
    const double scale = 1.1 * std::max(1.0, largest_magnitude(truth));
    rows.push_back({sample_of(images, i), sample_of(examples_.second, i), paint(truth, scale),
                    paint(sample_of(prediction, i), scale)});
  }
  write_png(path_ / "samples.png", enlarged(picture_grid(rows)));
}

}  // namespace vt::cli
