#pragma once

#include <vistape/tensor/tensor.h>

// Regular tensors. They are made on their device, so a captured step may make them.
namespace vt {

/// `count` evenly spaced values, with both ends.
Tensor linspace(double first, double last, int64_t count, const TensorOptions& options = {});
Tensor eye(int64_t size, const TensorOptions& options = {});

/// Result i repeats the vector `axes[i]` along every axis but i, as with PyTorch's indexing="ij".
std::vector<Tensor> meshgrid(const std::vector<Tensor>& axes);

/// [1, 2, height, width] holding each pixel's (x, y), to which a flow can be added.
Tensor pixel_grid(int64_t height, int64_t width, const TensorOptions& options = {});

}  // namespace vt
