#pragma once

#include <cfloat>

#include "parity.h"

/// With the reference switch, the formula itself, which stores all the scores.
inline Trial attention_trial(const Inputs& inputs, bool causal = false,
                             std::optional<double> scale = {}) {
  const auto function = [=](const Inputs& in) {
    if (!mode().reference_kernels) return attention(in[0], in[1], in[2], {in[3], causal, scale});
    Tensor scores =
        matmul(in[0], transpose(in[1], -1, -2)) * scale.value_or(1 / std::sqrt(in[0].size(-1)));
    if (in[3].defined())
      scores = is_float(in[3].dtype()) ? scores + in[3] : where(in[3], scores, -INFINITY);
    const auto places = [&](int i) { return arange(in[i].size(-2), in[i].options()); };
    if (causal) scores = where(unsqueeze(places(0), 1) >= places(1), scores, -INFINITY);
    const Tensor weights = exp(scores - maximum(max(detach(scores), -1, true), -DBL_MAX));
    return matmul(weights / maximum(sum(weights, -1, true), 0.5), in[2]);
  };
  return {function, inputs, {3}};
}

/// Sizes are queries, keys, depth and the values' width.
inline Inputs attention_inputs(const Shape& batch, const Shape& sizes, Device device,
                               const Tensor& mask = {}) {
  const auto tokens = [&](int length, int width) {
    return randn(batch.followed_by({sizes[length], sizes[width]}), {device});
  };
  return {tokens(0, 2), tokens(1, 2), tokens(1, 3), mask};
}
