#pragma once

#include <vistape/tensor/tensor.h>

// Each loss is a scalar in f32 or f64: the mean over the valid elements, or 0 if there are none. An
// element is valid, and sends a gradient, where the truth is finite and any mask is non-zero.
namespace vt {

/// Prediction and truth have one shape, and the mask has as many axes and broadcasts to it.
Tensor l1_loss(const Tensor& prediction, const Tensor& truth, const Tensor& mask = {});
Tensor mse_loss(const Tensor& prediction, const Tensor& truth, const Tensor& mask = {});
/// Quadratic where the error is under `beta`, linear beyond.
Tensor smooth_l1_loss(const Tensor& prediction, const Tensor& truth, const Tensor& mask = {},
                      double beta = 1);

/// The truth is from 0 to 1. Logarithms are held above -100; logits are more exact.
Tensor binary_cross_entropy(const Tensor& probability, const Tensor& truth,
                            const Tensor& mask = {});
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& truth,
                                        const Tensor& mask = {});

/// The mean distance between two fields [N, C, H, W]. The mask is [N, H, W] or [N, 1, H, W].
Tensor endpoint_error(const Tensor& prediction, const Tensor& truth, const Tensor& mask = {});

/// logits [N, classes, ...] and integer labels [N, ...]; the mask has the labels' shape. A label
/// out of range is an error unless it is masked out.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const Tensor& mask = {},
                     double label_smoothing = 0);

/// For a masked loss of your own: what to divide the sum of `count` valid terms by, in `dtype`.
/// That is the count, and at least 1; under DataParallel, a process's even part of the whole
/// batch's.
Tensor mean_divisor(const Tensor& count, DType dtype = DType::f32);

namespace detail {
/// endpoint_error with a sum for its mean, as FlowNet's loss has it.
Tensor endpoint_error_sum(const Tensor& prediction, const Tensor& truth);
}  // namespace detail

}  // namespace vt
