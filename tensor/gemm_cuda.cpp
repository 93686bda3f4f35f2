#include <cublas_v2.h>

#include <map>

#include <vistape/tensor/cuda.h>
#include <vistape/tensor/gemm.h>

namespace vt::detail {
namespace {

void check_cublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("gemm", "cuBLAS failed with ", cublasGetStatusName(status));
}

// One handle for each thread and device. They last until the process ends: destroying one while
// the CUDA runtime shuts down can crash.
cublasHandle_t handle_for(Device device) {
  thread_local std::map<int, cublasHandle_t> handles;
  cudaStream_t stream = cuda_stream(device);
  cublasHandle_t& handle = handles[device.index()];
  if (handle == nullptr) {
    check_cublas(cublasCreate(&handle));
    check_cublas(cublasSetStream(handle, stream));
    check_cublas(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  }
  return handle;
}

cudaDataType_t type_of(const Matrices& m) {
  if (m.tensor.dtype() == DType::f64) return CUDA_R_64F;
  return m.tensor.dtype() == DType::f32 ? CUDA_R_32F : CUDA_R_16BF;
}

cublasOperation_t operation(const Matrices& m) {
  return m.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

template <class Scalar>
void multiply(const GemmShape& shape, const Matrices& a, const Matrices& b, const Matrices& c,
              bool accumulate, cublasComputeType_t arithmetic) {
  const Scalar one = 1;
  const Scalar keep = accumulate ? 1 : 0;
  const auto stride = [](const Matrices& m) { return std::max<int64_t>(m.row_stride, 1); };
  // cuBLAS is column-major, where our c = a b reads as c' = b' a'.
  check_cublas(cublasGemmStridedBatchedEx_64(
      handle_for(c.tensor.device()), operation(b), operation(a), shape.n, shape.m, shape.k, &one,
      b.data(), type_of(b), stride(b), b.batch_stride, a.data(), type_of(a), stride(a),
      a.batch_stride, &keep, c.mutable_data(), type_of(c), stride(c), c.batch_stride, shape.batch,
      arithmetic, CUBLAS_GEMM_DEFAULT));
}

}  // namespace

void gemm_cuda(const GemmShape& shape, const Matrices& a, const Matrices& b, const Matrices& c,
               bool accumulate) {
  const DType dtype = a.tensor.dtype();
  if (dtype == DType::f64) return multiply<double>(shape, a, b, c, accumulate, CUBLAS_COMPUTE_64F);
  const bool rounded = dtype == DType::f32 && allows_tf32();
  multiply<float>(shape, a, b, c, accumulate,
                  rounded ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F);
}

}  // namespace vt::detail
