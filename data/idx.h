#pragma once

#include <vistape/data/file.h>
#include <vistape/tensor/tensor.h>

namespace vt {

/// MNIST's format, gzipped or not, on the CPU. Signed bytes and shorts widen to i32.
Tensor read_idx(const Path& path);
/// Takes u8, i32, f32 or f64, and gzips if the name ends in .gz.
void write_idx(const Path& path, const Tensor& tensor);

}  // namespace vt
