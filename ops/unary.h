#pragma once

#include <vistape/tensor/tensor.h>

// Elementwise functions. They keep shape, dtype and layout; integers give f32.
namespace vt {

Tensor abs(const Tensor& x);
Tensor square(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
/// The gradient passes where low <= x <= high. Either bound may be infinite.
Tensor clamp(const Tensor& x, double low, double high);

Tensor relu(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
Tensor sigmoid(const Tensor& x);
Tensor tanh(const Tensor& x);
/// The exact form, x times the normal distribution function.
Tensor gelu(const Tensor& x);
Tensor silu(const Tensor& x);
Tensor softplus(const Tensor& x);

/// These three have no gradient. round() takes halves to the even neighbour.
Tensor floor(const Tensor& x);
Tensor round(const Tensor& x);
Tensor sign(const Tensor& x);
/// A u8 mask.
Tensor isfinite(const Tensor& x);

}  // namespace vt
