#pragma once

#include <vistape/engine/ranks.h>
#include <vistape/ops/activation.h>
#include <vistape/ops/nn/affine.h>

namespace vt::detail {

/// The passes over memory of the batch, group and instance norms: in each direction, one for totals
/// and one of elementwise work. A map is the values that one channel has in one sample; to a batch
/// norm, the whole batch is one sample.
struct Normalizer {
  std::string_view op;
  Tensor x;  ///< Channels-last.
  int64_t samples, pixels;
  Affine affine;
  Activation activation;
  double eps;
  Tensor mean = {}, variance = {};  ///< For each map.

  Tensor per_map() const {
    return empty({samples * x.size(1)}, x.options(compute_dtype(x.dtype())));
  }

  /// Sets mean and variance, over all of `ranks` unless that is null. Returns the unbiased
  /// variance.
  Tensor measure(const Ranks* ranks = nullptr);

  /// Statistics to be moved toward those of each sample in turn, if they are defined.
  struct Running {
    Tensor mean, variance, unbiased;
    double momentum;
  };
  /// activation(standardised x * weight + bias + residual)
  Tensor output(const Tensor& residual = {}, const Running& running = {}) const;

  /// Each map's totals of a gradient, with the standardised x as a factor and without.
  struct Sums {
    Tensor along, plain;
  };
  /// Of the gradient from before the activation. That is found from x, unless the output `y` is
  /// given: then it is written to `before` too.
  Sums sums(const Tensor& dy, const Tensor& y = {}, const Tensor& before = {}) const;

  /// Hands over the gradients of the weight and the bias.
  void add_affine_gradients(const Sums& sums, Gradients& grads) const;

  /// dx = (weight * gradient - share * (standardised x * along + plain)) / deviation, where the
  /// sums are multiplied by the weight unless they have it already. dx may be dy.
  void input_gradient(const Tensor& dx, const Tensor& dy, const Sums& sums, double share,
                      bool sums_have_weight) const;
};

}  // namespace vt::detail
