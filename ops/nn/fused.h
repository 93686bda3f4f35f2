#pragma once

#include <vistape/tensor/tensor.h>

// Forms of the everyday ops for the library's own layers, with fewer passes over memory.
namespace vt::detail {

/// layer_norm(x), and x for the residual that goes around it. Backward adds up their gradients
/// without changing the residual's, which a branch of a captured step may still be reading.
std::vector<Tensor> layer_norm_and_skip(const Tensor& x, const Tensor& weight, const Tensor& bias);

/// residual + stochastic_depth(x, probability), for tensors alike and a probability above 0.
Tensor add_unless_dropped(const Tensor& residual, const Tensor& x, double probability);

/// batch_norm treats its input as this many batches one after another, each as if in its own call.
inline thread_local int64_t stacked_batches = 1;

/// The sum over axis 1 of l1_normalize(weights, 1) times the level, for [N, D, H, W], in f32 or
/// f64.
Tensor mean_level(const Tensor& weights);

}  // namespace vt::detail
