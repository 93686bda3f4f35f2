#pragma once

#include <vistape/ops/conv_problem.h>

namespace vt::detail {

/// A convolution with only a few channels on one side wastes most of each tensor-core product. This
/// records it as a wider one, by moving taps into those channels. Undefined if it is not thin, or
/// the wide tensor would not fit the workspace.
Tensor thin_conv(const ConvProblem& problem, bool transposed, const Tensor& x, const Tensor& weight,
                 const Tensor& bias, Activation activation);

}  // namespace vt::detail
