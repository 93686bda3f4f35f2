#pragma once

#include <vistape/data/datasets/stored_sample.h>
#include <vistape/models/predictor.h>

#include "commands.h"

namespace vt::cli {

/// A flow or stereo model as `predict` runs it.
class Estimator {
 public:
  /// It works on images scaled by `factor`.
  Estimator(const Model& model, double factor)
      : model_(model), predictor_(model), factor_(factor) {}

  /// Flow [2, H, W] or disparity [H, W] on the CPU, in the pair's own pixels. Warns, once, if
  /// disparities pile up at the end of the range.
  Tensor operator()(const detail::StoredSample& pair);

  bool is_flow() const { return model_.info().task == Task::flow; }
  const char* kind() const { return is_flow() ? "flow" : "disparity"; }
  void write(const Path& path, const Tensor& field) const;
  /// With a `full_scale` of 0, the largest value is that.
  void draw(const Path& path, const Tensor& field, double full_scale = 0) const;

 private:
  void check_range(const Tensor& disparity);

  const Model& model_;
  Predictor predictor_;
  double factor_;
  bool has_warned_ = false;
};

}  // namespace vt::cli
