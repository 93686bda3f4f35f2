#pragma once

#include <vistape/tensor/tensor.h>

namespace vt {

struct LgaOptions {
  int64_t radius = 2;
  /// Passes with the same filters.
  int64_t repeats = 1;
};

/// GA-Net's local guided aggregation of [N, D, H, W] or [N, C, D, H, W].
///
/// Each pixel has its own filter over three disparities and a square of pixels; `filters` is
/// [N, (C,) 3 * (2 * radius + 1)^2, H, W], ordered (disparity, row, column), and is used as given.
/// A tap outside the volume reads the centre value. The result is planar.
Tensor lga(const Tensor& input, const Tensor& filters, const LgaOptions& options = {});

}  // namespace vt
