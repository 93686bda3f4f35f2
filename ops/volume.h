#pragma once

#include <vistape/tensor/tensor.h>

namespace vt {

/// GA-Net's cost volume from two maps [N, C, H, W]: [N, 2C, disparities, H, W], channels-last. At
/// disparity d it holds left at x beside right at x - d, and zeros where x < d.
Tensor concat_volume(const Tensor& left, const Tensor& right, int64_t disparities);

/// Two maps [N, C, H, W] -> [N, groups, disparities, H, W]: the mean over each group of channels of
/// left(x) * right(x - d), and 0 where x < d.
Tensor correlation_volume(const Tensor& left, const Tensor& right, int64_t disparities,
                          int64_t groups = 1);

}  // namespace vt
