#pragma once

#include <vistape/ops/nn/conv/problem.h>

namespace vt::detail {

/// A pass of a 1-D or 2-D convolution with one channel to each group, in f32 or bf16. Undefined for
/// any other, and where cuDNN is faster.
Tensor conv_depthwise(ConvPass pass, const ConvProblem& problem, const Tensor& first,
                      const Tensor& second);

}  // namespace vt::detail
