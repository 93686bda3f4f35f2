#pragma once

#include <vistape/ops/activation.h>
#include <vistape/tensor/tensor.h>

// Statistics are kept in f32 or better. An undefined weight counts as 1, and such a bias as 0.
namespace vt {

struct BatchNormOptions {
  /// Normalise by the batch's statistics and update the running ones, instead of using those.
  bool training = true;
  double momentum = 0.1;
  double eps = 1e-5;
  /// If defined, this is added before the activation. It has the input's shape.
  Tensor residual = {};
  Activation activation = {};
  /// The input is this many batches one after another, each treated as if in its own call.
  int64_t batches = 1;
};

/// The input is [N, C, ...] and the rest [C]; the result is channels-last. Normalises with the
/// biased variance and keeps the unbiased one. In training the running statistics may be undefined.
Tensor batch_norm(const Tensor& input, const Tensor& weight, const Tensor& bias,
                  const Tensor& running_mean, const Tensor& running_var,
                  const BatchNormOptions& options = {});

/// Normalises the last axis.
Tensor layer_norm(const Tensor& input, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5);

struct GroupNormOptions {
  double eps = 1e-5;
  Activation activation = {};
  /// If defined, this is added before the activation. It has the input's shape.
  Tensor residual = {};
};

/// Normalises each sample's groups of channels. The input is [N, C, ...] and the rest [C]; the
/// result is channels-last.
Tensor group_norm(const Tensor& input, int64_t groups, const Tensor& weight = {},
                  const Tensor& bias = {}, const GroupNormOptions& options = {});
/// The same with a group for each channel.
Tensor instance_norm(const Tensor& input, const Tensor& weight = {}, const Tensor& bias = {},
                     const GroupNormOptions& options = {});

}  // namespace vt
