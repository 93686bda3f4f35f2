#include <cudnn.h>

#include <map>
#include <optional>

#include <vistape/ops/conv_problem.h>
#include <vistape/tensor/cuda.h>

namespace vt::detail {
namespace {

void check_cudnn(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS)
    fail("conv", "cuDNN failed with ", cudnnGetErrorString(status));
}

// Handles and descriptors last until the process ends, as cuBLAS's handles do.
cudnnHandle_t handle_for(Device device) {
  thread_local std::map<int, cudnnHandle_t> handles;
  cudaStream_t stream = cuda_stream(device);
  cudnnHandle_t& handle = handles[device.index()];
  if (handle == nullptr) {
    check_cudnn(cudnnCreate(&handle));
    check_cudnn(cudnnSetStream(handle, stream));
  }
  return handle;
}

struct Plan {
  cudnnTensorDescriptor_t x = nullptr;
  cudnnTensorDescriptor_t y = nullptr;
  cudnnFilterDescriptor_t weight = nullptr;
  cudnnConvolutionDescriptor_t conv = nullptr;
  std::optional<int> algorithm;
  size_t workspace_bytes = 0;
};

std::vector<int> narrowed(const Shape& shape) { return {shape.begin(), shape.end()}; }

void describe(Plan& plan, ConvProblem problem, DType dtype) {
  problem.window.rank = std::max(problem.window.rank, 2);
  const int rank = problem.window.rank;
  const cudnnDataType_t type = dtype == DType::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
  for (auto [descriptor, shape] :
       {std::pair(&plan.x, problem.input_shape()), std::pair(&plan.y, problem.output_shape())}) {
    check_cudnn(cudnnCreateTensorDescriptor(descriptor));
    check_cudnn(cudnnSetTensorNdDescriptorEx(*descriptor, CUDNN_TENSOR_NHWC, type, rank + 2,
                                             narrowed(shape).data()));
  }
  check_cudnn(cudnnCreateFilterDescriptor(&plan.weight));
  check_cudnn(cudnnSetFilterNdDescriptor(plan.weight, type, CUDNN_TENSOR_NHWC, rank + 2,
                                         narrowed(problem.weight_shape()).data()));
  const auto option = [&](int64_t Sliding::Axis::*field) {
    return narrowed(problem.window.shape(0, field).sub(2));
  };
  check_cudnn(cudnnCreateConvolutionDescriptor(&plan.conv));
  check_cudnn(cudnnSetConvolutionNdDescriptor(
      plan.conv, rank, option(&Sliding::Axis::padding).data(),
      option(&Sliding::Axis::stride).data(), option(&Sliding::Axis::dilation).data(),
      CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  check_cudnn(cudnnSetConvolutionGroupCount(plan.conv, static_cast<int>(problem.groups)));
  check_cudnn(cudnnSetConvolutionMathType(plan.conv, CUDNN_TENSOR_OP_MATH));
}

// Takes the first algorithm, in the order of cuDNN's own estimate, that fits the workspace. Timing
// them all would delay the first step by seconds.
template <class Ranked, class Rank, class... Descriptors>
void choose(Plan& plan, Rank rank, cudnnHandle_t handle, Descriptors... descriptors) {
  constexpr int kMost = 8;
  Ranked ranked[kMost];
  int count = 0;
  if (rank(handle, descriptors..., kMost, &count, ranked) != CUDNN_STATUS_SUCCESS) return;
  for (int i = 0; i < count; ++i) {
    if (ranked[i].status != CUDNN_STATUS_SUCCESS) continue;
    if (static_cast<int64_t>(ranked[i].memory) > mode().workspace_bytes) continue;
    if (mode().deterministic && ranked[i].determinism != CUDNN_DETERMINISTIC) continue;
    check_cudnn(cudnnSetConvolutionMathType(plan.conv, ranked[i].mathType));
    plan.algorithm = ranked[i].algo;
    plan.workspace_bytes = ranked[i].memory;
    return;
  }
}

Plan& plan_for(cudnnHandle_t handle, ConvPass pass, const ConvProblem& problem,
               const Tensor& like) {
  std::vector<int64_t> key = {static_cast<int>(pass), static_cast<int>(like.dtype()),
                              like.device().index(),  mode().workspace_bytes,
                              problem.window.batch,   problem.window.rank,
                              problem.in_channels,    problem.out_channels,
                              problem.groups,         mode().deterministic};
  for (const Sliding::Axis& axis : problem.window.axes) {
    key.insert(key.end(), {axis.in, axis.kernel, axis.stride, axis.padding, axis.dilation});
  }
  thread_local std::map<std::vector<int64_t>, Plan> plans;
  const auto [entry, is_new] = plans.try_emplace(std::move(key));
  Plan& plan = entry->second;
  if (!is_new) return plan;
  describe(plan, problem, like.dtype());
  if (pass == ConvPass::output) {
    choose<cudnnConvolutionFwdAlgoPerf_t>(plan, cudnnGetConvolutionForwardAlgorithm_v7, handle,
                                          plan.x, plan.weight, plan.conv, plan.y);
  } else if (pass == ConvPass::input_gradient) {
    choose<cudnnConvolutionBwdDataAlgoPerf_t>(plan, cudnnGetConvolutionBackwardDataAlgorithm_v7,
                                              handle, plan.weight, plan.y, plan.conv, plan.x);
  } else {
    choose<cudnnConvolutionBwdFilterAlgoPerf_t>(plan, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                                                handle, plan.x, plan.y, plan.conv, plan.weight);
  }
  return plan;
}

// cuDNN 9.19 fails, or never returns, on some exotic geometries, such as stride with dilation and
// padding wider than the kernel. It is given only what networks commonly use.
bool is_ordinary(const Sliding& window) {
  const auto any = [&](const auto& holds) {
    return std::any_of(window.axes, window.axes + 3, holds);
  };
  const bool strided = any([](const Sliding::Axis& axis) { return axis.stride > 1; });
  return !any([&](const Sliding::Axis& axis) {
    const int64_t reach = axis.dilation * (axis.kernel - 1);
    return (strided && axis.dilation > 1) || axis.stride > axis.kernel ||
           2 * axis.padding > reach || axis.in <= reach;
  });
}

cudnnStatus_t execute(cudnnHandle_t handle, ConvPass pass, const Plan& plan, int algorithm,
                      const void* first, const void* second, void* workspace, void* result) {
  const float one = 1;
  const float zero = 0;
  if (pass == ConvPass::output) {
    return cudnnConvolutionForward(handle, &one, plan.x, first, plan.weight, second, plan.conv,
                                   static_cast<cudnnConvolutionFwdAlgo_t>(algorithm), workspace,
                                   plan.workspace_bytes, &zero, plan.y, result);
  }
  if (pass == ConvPass::input_gradient) {
    return cudnnConvolutionBackwardData(handle, &one, plan.weight, second, plan.y, first, plan.conv,
                                        static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm),
                                        workspace, plan.workspace_bytes, &zero, plan.x, result);
  }
  return cudnnConvolutionBackwardFilter(handle, &one, plan.x, first, plan.y, second, plan.conv,
                                        static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm),
                                        workspace, plan.workspace_bytes, &zero, plan.weight,
                                        result);
}

}  // namespace

std::string cudnn_name() { return text("cuDNN ", CUDNN_MAJOR, ".", CUDNN_MINOR); }

Tensor conv_by_cudnn(ConvPass pass, const ConvProblem& problem, const Tensor& first,
                     const Tensor& second) {
  const Shape shapes[] = {problem.output_shape(), problem.input_shape(), problem.weight_shape()};
  for (const Shape& shape : shapes) {
    if (shape.numel() == 0 || shape.numel() > INT32_MAX) return {};
  }
  if (!is_ordinary(problem.window)) return {};
  cudnnHandle_t handle = handle_for(first.device());
  Plan& plan = plan_for(handle, pass, problem, first);
  if (!plan.algorithm) return {};

  Tensor result = empty(shapes[static_cast<int>(pass)], first.options(Layout::channels_last));
  const Tensor workspace =
      empty({static_cast<int64_t>(plan.workspace_bytes)}, first.options(DType::u8));
  const cudnnStatus_t status =
      execute(handle, pass, plan, *plan.algorithm, first.bytes(), second.bytes(),
              workspace.mutable_bytes(), result.mutable_bytes());
  // The estimate can name an algorithm that then declines the shape.
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) {
    plan.algorithm.reset();
    return {};
  }
  check_cudnn(status);
  note_path("cudnn");
  return result;
}

}  // namespace vt::detail
