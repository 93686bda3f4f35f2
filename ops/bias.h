#pragma once

#include <vistape/ops/activation.h>
#include <vistape/tensor/tensor.h>

// All of these see a tensor's memory as rows of `channels`.
namespace vt::detail {

/// y = activation(y + bias) for a fresh result. The bias may be undefined.
void add_bias(const Tensor& y, const Tensor& bias, Activation activation = {});

/// The sum of the rows, in f32 or f64: a bias's gradient.
Tensor sum_by_channel(const Tensor& dy, int64_t channels);

/// From the result of add_bias and its gradient, in one layout: the gradients of its two inputs.
std::pair<Tensor, Tensor> bias_gradients(const Tensor& y, const Tensor& dy, int64_t channels,
                                         Activation activation);

}  // namespace vt::detail
