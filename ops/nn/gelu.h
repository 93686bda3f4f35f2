#pragma once

#include <vistape/engine/graph.h>

// The GELU of a matrix product's result x, [rows, channels].
namespace vt::detail {

/// Not recorded.
Tensor gelu_of(const Tensor& x);

/// For an op whose input 2 is the bias: hands over that one's gradient, and returns that of x.
Tensor gelu_backward(const Tensor& x, const Tensor& dy, Gradients& grads);

}  // namespace vt::detail
