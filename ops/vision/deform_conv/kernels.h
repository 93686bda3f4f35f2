#pragma once

#include <vistape/ops/nn/conv/problem.h>

// Each takes checked arguments, with x channels-last in the product's dtype. The mask is optional.
namespace vt::detail {

Tensor deform_conv_reference(const ConvProblem& problem, const ConvInputs& in, const Tensor& offset,
                             const Tensor& mask);
Tensor deform_conv_by_taps(const ConvProblem& problem, const ConvInputs& in, const Tensor& offset,
                           const Tensor& mask);
/// Undefined unless it pays.
Tensor deform_conv_by_cell_cuda(const ConvProblem& problem, const ConvInputs& in,
                                const Tensor& offset, const Tensor& mask);

}  // namespace vt::detail
