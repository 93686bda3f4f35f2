#include <cublasLt.h>
#include <cublas_v2.h>

#include <map>

#include <vistape/ops/support/gemm.h>
#include <vistape/tensor/backend/copy.h>
#include <vistape/tensor/cuda.h>

namespace vt::detail {
namespace {

void check_cublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("gemm", "cuBLAS failed with ", cublasGetStatusName(status));
}

// cuBLAS's advice for Hopper. Without a workspace of ours, it would allocate during a step.
constexpr size_t kWorkspaceBytes = 32 << 20;

struct Cublas {
  cublasHandle_t handle = nullptr;
  cublasLtHandle_t light = nullptr;
  cudaStream_t stream = nullptr;  // That the handle is set to.
  std::map<cudaStream_t, void*> workspaces;
};

const Cublas& cublas_for(Device device) {
  cudaStream_t stream = cuda_stream(device);
  Cublas& cublas = from_kit<Cublas>(device);
  if (cublas.handle == nullptr) {
    check_cublas(cublasLtCreate(&cublas.light));
    check_cublas(cublasCreate(&cublas.handle));
    check_cublas(
        cublasSetMathMode(cublas.handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  }
  if (cublas.stream != stream) {
    void*& workspace = cublas.workspaces[stream];
    if (workspace == nullptr) check_cuda(cudaMalloc(&workspace, kWorkspaceBytes), "gemm");
    check_cublas(cublasSetStream(cublas.handle, stream));
    check_cublas(cublasSetWorkspace(cublas.handle, workspace, kWorkspaceBytes));
    cublas.stream = stream;
  }
  return cublas;
}

cublasComputeType_t arithmetic_for(DType dtype) {
  if (dtype == DType::f64) return CUBLAS_COMPUTE_64F;
  return dtype == DType::f32 && allows_tf32() ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

cudaDataType_t type_of(const Matrices& m) {
  if (m.tensor.dtype() == DType::f64) return CUDA_R_64F;
  return m.tensor.dtype() == DType::f32 ? CUDA_R_32F : CUDA_R_16BF;
}

cublasOperation_t operation(const Matrices& m) {
  return m.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

template <class Scalar>
void by_cublas(const GemmShape& shape, const Matrices& a, const Matrices& b, const Matrices& c,
               bool accumulate) {
  const Scalar one = 1;
  const Scalar keep = accumulate ? 1 : 0;
  const auto stride = [](const Matrices& m) { return std::max<int64_t>(m.row_stride, 1); };
  // cuBLAS is column-major, where our c = a b reads as c' = b' a'.
  check_cublas(cublasGemmStridedBatchedEx_64(
      cublas_for(c.tensor.device()).handle, operation(b), operation(a), shape.n, shape.m, shape.k,
      &one, b.data(), type_of(b), stride(b), b.batch_stride, a.data(), type_of(a), stride(a),
      a.batch_stride, &keep, c.mutable_data(), type_of(c), stride(c), c.batch_stride, shape.batch,
      arithmetic_for(a.tensor.dtype()), CUBLAS_GEMM_DEFAULT));
}

// cuBLASLt's objects can live on the stack.
cublasLtMatrixLayoutOpaque_t layout_of(const Matrices& m, int64_t rows, int64_t columns) {
  cublasLtMatrixLayoutOpaque_t layout = {};
  if (m.is_transposed) std::swap(rows, columns);
  check_cublas(cublasLtMatrixLayoutInit(&layout, type_of(m), columns, rows, m.row_stride));
  return layout;
}

}  // namespace

std::string cuda_libraries() {
  return text("CUDA ", CUDART_VERSION / 1000, ".", CUDART_VERSION % 1000 / 10, ", cuBLAS ",
              CUBLAS_VER_MAJOR, ".", CUBLAS_VER_MINOR);
}

void gemm_cuda(const GemmShape& shape, const Matrices& a, const Matrices& b, const Matrices& c,
               bool accumulate) {
  (a.tensor.dtype() == DType::f64 ? by_cublas<double> : by_cublas<float>)(shape, a, b, c,
                                                                          accumulate);
}

bool gemm_with_bias_cuda(const GemmShape& shape, const Matrices& a, const Matrices& b,
                         const Matrices& c, const Tensor& bias, const Tensor& residual) {
  if (std::min({shape.m, shape.n, shape.k}) == 0 ||
      std::max({shape.m, shape.n, shape.k}) > INT32_MAX)
    return false;
  const Cublas& cublas = cublas_for(c.tensor.device());
  const Tensor addend = converted(bias, c.tensor.dtype());
  cublasLtMatmulDescOpaque_t product = {};
  check_cublas(cublasLtMatmulDescInit(&product, arithmetic_for(a.tensor.dtype()), CUDA_R_32F));
  const auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
    check_cublas(cublasLtMatmulDescSetAttribute(&product, name, &value, sizeof value));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, operation(b));
  set(CUBLASLT_MATMUL_DESC_TRANSB, operation(a));
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, addend.bytes());

  cublasLtMatmulPreferenceOpaque_t wishes = {};
  check_cublas(cublasLtMatmulPreferenceInit(&wishes));
  const auto wish = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    check_cublas(cublasLtMatmulPreferenceSetAttribute(&wishes, name, &value, sizeof value));
  };
  wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
  wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
       uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  // All that wrap() and a caller's memory promise.
  for (const auto alignment :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    wish(alignment, uint32_t{16});

  auto first = layout_of(b, shape.k, shape.n);
  auto second = layout_of(a, shape.m, shape.k);
  auto result = layout_of(c, shape.m, shape.n);
  cublasLtMatmulHeuristicResult_t best = {};
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      cublas.light, &product, &first, &second, &result, &result, &wishes, 1, &best, &found);
  if (status != CUBLAS_STATUS_SUCCESS || found == 0) return false;
  const float one = 1;
  const float kept = residual.defined() ? 1 : 0;
  check_cublas(cublasLtMatmul(cublas.light, &product, &one, b.data(), &first, a.data(), &second,
                              &kept, residual.defined() ? residual.bytes() : c.mutable_data(),
                              &result, c.mutable_data(), &result, &best.algo,
                              cublas.workspaces.at(cublas.stream), kWorkspaceBytes, cublas.stream));
  note_kernel("cublaslt");
  return true;
}

}  // namespace vt::detail
