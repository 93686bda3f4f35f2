#pragma once

#include <vistape/models/model.h>

namespace vt {

struct MatchOptions {
  /// As for at_scale.
  double scale = 1;
  /// Stereo: the offset() of a StereoCamera at the images' size. Disparity can be as low as
  /// -offset.
  double offset = 0;
  /// Stereo: keep the model's range, and only warn, where the images need more.
  bool keeps_range = false;
  /// Stereo: do not refuse views that are swapped or unrelated, or whose rows do not line up.
  bool unchecked = false;
  /// These spare the CPU a transpose and a download, which together can take a millisecond.
  Layout flow_layout = Layout::planar;
  bool gives_confidence = true;
};

/// Model::predict at the least latency, for inputs whose sizes recur. It keeps the weights as the
/// kernels want them, and on a GPU a captured step for each of the last few sizes.
///
/// A size's first call is a plain predict, its second times the convolutions' plans, and its third
/// captures. Later changes to the weights' values or to the mode are followed. One thread at a time
/// may call it, and the model must outlive it.
class Predictor {
 public:
  /// Each size that is kept holds the memory of one prediction.
  explicit Predictor(const Model& model, int64_t most_sizes = 4);
  ~Predictor();

  Tensor operator()(const Tensor& first, const Tensor& second = {});
  /// The same with its confidence.
  FieldEstimate estimate(const Tensor& first, const Tensor& second = {});
  /// Flow or disparity in the images' own pixels, from copies of them that are `scale` times as
  /// large. A scale of 0.5 needs a quarter of the memory, and doubles the model's reach.
  FieldEstimate at_scale(const Tensor& first, const Tensor& second, double scale);
  /// In f32 on the CPU, for one pair as cameras give it. It spreads narrow levels, widens the range
  /// where the images need that, and refuses a pair that is not rectified stereo.
  FieldEstimate match(const Tensor& first, const Tensor& second, const MatchOptions& options = {});

 private:
  struct Kept;
  const Model& model_;
  int64_t most_sizes_;
  std::unique_ptr<Kept> kept_;
  std::unique_ptr<Model> flow_;  // Loaded for the first stereo pair that is in doubt.
  bool has_warned_ = false;
};

}  // namespace vt
