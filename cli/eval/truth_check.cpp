#include <cmath>
#include <iomanip>

#include "scoring.h"

namespace vt::cli {

TruthCheck::TruthCheck(const Model& model)
    : range_(model.info().task == Task::stereo ? model.info().options.at("max_disparity") : 0) {}

void TruthCheck::add(const Tensor& truth) {
  pixels_ += static_cast<double>(truth.numel());
  for (const double value : truth.to_vector()) {
    if (!std::isfinite(value)) continue;
    ++known_;
    if (range_ == 0) continue;
    negative_ += value < 0 ? 1 : 0;
    beyond_ += value > range_ ? 1 : 0;
    largest_ = std::max(largest_, value);
  }
}

void TruthCheck::conclude(const std::string& source, bool is_for_training) const {
  const auto share = [&](double count) {
    return text(std::fixed, std::setprecision(0), 100 * count / known_,
                " % of the known truth is ");
  };
  std::string problem;
  if (known_ == 0 && pixels_ > 0)
    problem =
        "100 % of the truth is unknown: NaN, infinite, or 0 in an image; check how it was saved";
  if (negative_ > 0.02 * known_) {
    problem = share(negative_) +
              "negative, and disparity is positive here. For files that store it negative, as the "
              "FlyingThings3D subset does, give a list with the scale -1, or convert them with "
              "--scale -1";
  }
  if (beyond_ > 0.02 * known_) {
    problem +=
        text(problem.empty() ? "" : ". ", share(beyond_), "over the model's range of ", range_,
             " pixels, up to ", largest_, "; raise --max-disparity, or check the truth's scale");
  }
  if (problem.empty()) return;
  const bool is_hopeless =
      negative_ > known_ / 2 || (is_for_training && negative_ + beyond_ >= 0.9 * known_);
  is_hopeless ? fail(source, problem) : print_warning(source, problem);
}

void require_truth(const Dataset& dataset, const std::string& source) {
  require(dataset.task == Task::classes || dataset.size() == 0 || !dataset.samples[0].truth.empty(),
          source, "lists no truth; expected 'first second truth [scale]'");
}

void check_truth(const Model& model, const Dataset& dataset, const std::string& source,
                 bool is_for_training) {
  if (dataset.task == Task::classes) return;
  require_truth(dataset, source);
  const Dataset some = dataset.hold_out(0).first;  // All of them, shuffled.
  TruthCheck check(model);
  int64_t checked = 0;
  some.for_each_batch(forgiving_reads(model), [&](const Batch& batch, const Sample&) {
    check.add(batch.truth);
    return ++checked < 32;
  });
  check.conclude(source, is_for_training);
}

}  // namespace vt::cli
