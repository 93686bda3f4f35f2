#pragma once

#include <vistape/tensor/tensor.h>

namespace vt::detail {

/// A batch of row-major matrices somewhere in a tensor's memory. Distances are in elements.
struct Matrices {
  Tensor tensor;
  int64_t row_stride;
  int64_t batch_stride = 0;
  int64_t offset = 0;
  bool is_transposed = false;

  Matrices transposed() const { return {tensor, row_stride, batch_stride, offset, !is_transposed}; }
  const void* data() const {
    return static_cast<const char*>(tensor.bytes()) + offset * size_of(tensor.dtype());
  }
  void* mutable_data() const {
    return static_cast<char*>(tensor.mutable_bytes()) + offset * size_of(tensor.dtype());
  }
};

struct GemmShape {
  int64_t m, n, k;
  int64_t batch = 1;
};

/// c = a b, or c += a b, with a [m, k] and b [k, n] of one float dtype. c is not transposed; it has
/// their dtype, or f32 if theirs is bf16.
void gemm(const GemmShape& shape, const Matrices& a, const Matrices& b, const Matrices& c,
          bool accumulate = false);

/// Such as "CUDA 13.0, cuBLAS 13.1".
std::string cuda_libraries();
void gemm_cuda(const GemmShape& shape, const Matrices& a, const Matrices& b, const Matrices& c,
               bool accumulate);
/// c = a b + bias [n] + residual in one kernel, for one product of whole tensors in f32 or bf16.
/// The residual is like c, or undefined. False, with nothing done, if cuBLASLt has no such kernel.
bool gemm_with_bias_cuda(const GemmShape& shape, const Matrices& a, const Matrices& b,
                         const Matrices& c, const Tensor& bias, const Tensor& residual);

}  // namespace vt::detail
