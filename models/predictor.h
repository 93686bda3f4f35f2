#pragma once

#include <vistape/models/model.h>

namespace vt {

/// Model::predict at the least latency, for inputs whose sizes recur. It keeps the weights as the
/// kernels want them, and on a GPU a captured step for each of the last few sizes.
///
/// A size's first call is a plain predict, its second times the convolutions' plans, and its third
/// captures; no other thread may use the GPU during that one. Later changes to the weights' values
/// or to the mode are followed. One thread at a time may call it, and the model must outlive it.
class Predictor {
 public:
  /// Each size that is kept holds the memory of one prediction.
  explicit Predictor(const Model& model, int64_t most_sizes = 4);
  ~Predictor();

  Tensor operator()(const Tensor& first, const Tensor& second = {});
  /// Flow or disparity in the images' own pixels, from copies of them that are `scale` times as
  /// large. A scale of 0.5 needs a quarter of the memory, and doubles the model's reach.
  Tensor at_scale(const Tensor& first, const Tensor& second, double scale);

 private:
  struct Kept;
  const Model& model_;
  int64_t most_sizes_;
  std::unique_ptr<Kept> kept_;
};

}  // namespace vt
