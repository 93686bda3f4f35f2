#pragma once

#include <set>

#include "support.h"

/// A function with inputs, to be run forward and backward in several ways and compared.
struct Trial {
  TensorFunction function;
  Inputs inputs;
  /// The inputs that stay f32 under bf16.
  std::set<size_t> coordinates = {};

  Trial placed(Device device, Precision precision) const;
  /// The output, then each float input's gradient. If `output_gradient` is undefined, it is drawn.
  Inputs run(const Mode& how, Tensor& output_gradient) const;
};

#define FUNCTION(expression) [=](const Inputs& in) { return expression; }

/// Odd multiples of 1/64 of about this size: they add exactly, and avoid the kinks at whole pixels.
Tensor random_offsets(const Shape& shape, double size, Device device = {});
/// Random weights whose magnitudes sum to 1 along `axis`.
Tensor random_weights(const Shape& shape, int axis, Device device = {});
/// Nearly such weights, for sga. Where a scan starts only their sum counts, and two sums of exactly
/// 1 would tie.
Tensor random_guide(const Shape& volume, Device device = {});
Tensor channels_last(const Tensor& x);

/// Each op that has a batch axis, on tiny maps. Samples do not affect each other.
std::vector<Trial> one_of_each_op(int64_t batch, Device device);
