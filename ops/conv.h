#pragma once

#include <vistape/ops/activation.h>
#include <vistape/tensor/tensor.h>

// Convolution in 1, 2 or 3 dimensions, as the input's rank says. Results are channels-last.
namespace vt {

struct ConvOptions {
  Ints stride = 1;
  Ints padding = 0;
  Ints dilation = 1;
  int64_t groups = 1;
  Activation activation = {};
};

/// x [N, In, ...], weight [Out, In / groups, kernel...], optional bias [Out].
Tensor conv(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
            const ConvOptions& options = {});

struct ConvTransposeOptions {
  Ints stride = 1;
  Ints padding = 0;
  /// Extra size at the far end of each axis; less than its stride.
  Ints output_padding = 0;
  Ints dilation = 1;
  int64_t groups = 1;
  Activation activation = {};
};

/// x [N, In, ...], weight [In, Out / groups, kernel...], optional bias [Out].
Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                      const ConvTransposeOptions& options = {});

}  // namespace vt
