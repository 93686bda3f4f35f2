// Convolution through cuDNN's graph API. Each problem gets one plan: the fastest, when timed, of
// the engines that cuDNN suggests.

#include <array>
#include <cmath>
#include <map>

#include <vistape/engine/capture.h>
#include <vistape/ops/nn/conv/cudnn_descriptor.h>
#include <vistape/ops/nn/conv/problem.h>
#include <vistape/tensor/backend/gpu.h>
#include <vistape/tensor/cuda.h>

namespace vt::detail {
namespace {

using Descriptor = CudnnDescriptor;

constexpr size_t kMostRacers = 12;
constexpr int64_t kFewestRivals = 3;
constexpr int64_t kUsualWorkspace = 32 << 20;

struct Plan {
  Descriptor descriptor;
  int64_t workspace_bytes;
};

struct Cudnn {
  cudnnHandle_t handle = nullptr;
  std::map<std::vector<int64_t>, std::vector<Plan>> plans;  // One each, or none if there is no way.
};

Cudnn& cudnn_for(Device device) {
  cudaStream_t stream = cuda_stream(device);
  Cudnn& cudnn = from_kit<Cudnn>(device);
  if (cudnn.handle == nullptr) check_cudnn(cudnnCreate(&cudnn.handle));
  check_cudnn(cudnnSetStream(cudnn.handle, stream));
  return cudnn;
}

// x, y and the weight; cuDNN knows each by its place here.
std::array<Shape, 3> shapes_of(const ConvProblem& problem) {
  return {problem.input_shape(), problem.output_shape(), problem.weight_shape()};
}

Descriptor describe_tensor(int64_t id, const Shape& shape, DType dtype) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
           dtype == DType::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides_of(shape, Layout::channels_last))
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 16)
      .finish();
}

Descriptor describe_window(const Sliding& window) {
  const auto option = [&](int64_t Sliding::Axis::*field) { return window.shape(0, field).sub(2); };
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, window.rank)
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, option(&Sliding::Axis::padding))
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, option(&Sliding::Axis::padding))
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, option(&Sliding::Axis::dilation))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, option(&Sliding::Axis::stride))
      .finish();
}

Descriptor describe_pass(ConvPass pass, ConvProblem problem, DType dtype) {
  struct Names {
    cudnnBackendDescriptorType_t kind;
    Descriptor::Name tensors[3], window, alpha, beta;
  };
#define VT_NAME(PASS, PART) CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_##PART
#define VT_NAMES(KIND, PASS, X, Y, W)                                                     \
  Names {                                                                                 \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##KIND##_DESCRIPTOR,                              \
        {VT_NAME(PASS, X), VT_NAME(PASS, Y), VT_NAME(PASS, W)}, VT_NAME(PASS, CONV_DESC), \
        VT_NAME(PASS, ALPHA), VT_NAME(PASS, BETA)                                         \
  }
  constexpr Names kByPass[] = {VT_NAMES(BACKWARD_DATA, BWD_DATA, DX, DY, W),
                               VT_NAMES(FORWARD, FORWARD, X, Y, W),
                               VT_NAMES(BACKWARD_FILTER, BWD_FILTER, X, DY, DW)};
  const Names& names = kByPass[static_cast<int>(pass)];
  problem.window.rank = std::max(problem.window.rank, 2);
  Descriptor operation(names.kind);
  for (int id = 0; id < 3; ++id)
    operation.set(names.tensors[id], describe_tensor(id, shapes_of(problem)[id], dtype));
  return operation.set(names.window, describe_window(problem.window))
      .set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
      .set(names.beta, CUDNN_TYPE_FLOAT, 0.0F)
      .finish();
}

// Leaves out the engines that lose digits, and those that take seconds to compile.
bool is_acceptable(const Descriptor& configuration) {
  const Descriptor engine =
      configuration.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  for (const auto note :
       engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                  std::vector<cudnnBackendNumericalNote_t>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT))) {
    const bool is_harmless =
        note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE || note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
        (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC && !mode().deterministic);
    if (!is_harmless) return false;
  }
  const auto habits =
      engine.get(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                 std::vector<cudnnBackendBehaviorNote_t>(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT));
  return std::count(habits.begin(), habits.end(), CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

// Up to `most` plans, in the order of cuDNN's own estimate.
std::vector<Plan> suggested_plans(cudnnHandle_t handle, const Descriptor& operation, size_t most) {
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .finish();
  Descriptor estimate(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  estimate.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A);
  std::vector<Plan> plans;
  if (estimate.try_finish() != CUDNN_STATUS_SUCCESS) return plans;
  int64_t room = mode().workspace_bytes;
  for (const Descriptor& configuration :
       estimate.parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 24)) {
    if (plans.size() == most || !is_acceptable(configuration)) continue;
    Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
        .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
    if (plan.try_finish() != CUDNN_STATUS_SUCCESS) continue;
    const int64_t bytes =
        plan.get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, {0}).at(0);
    if (bytes > room) continue;
    // So that the outcome of a race changes the peak of memory only a little.
    if (plans.empty()) room = std::min(room, std::max(bytes, kUsualWorkspace));
    plans.push_back({plan, bytes});
  }
  return plans;
}

using Pointers = std::array<const void*, 3>;

// False if the engine declines the shape after all.
bool execute(cudnnHandle_t handle, const Plan& plan, const Pointers& tensors,
             const Tensor& workspace) {
  Descriptor arguments(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  arguments.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {0, 1, 2})
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, tensors, 3)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace.mutable_bytes())
      .finish();
  const cudnnStatus_t status = cudnnBackendExecute(handle, plan.descriptor.raw(), arguments.raw());
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return false;
  check_cudnn(status);
  return true;
}

// The estimate is often right, and sometimes wrong by a factor of ten.
Plan fastest(cudnnHandle_t handle, Device device, const std::vector<Plan>& plans,
             const Pointers& tensors) {
  constexpr double kBudgetMs = 4;
  int64_t bytes = std::min(kUsualWorkspace, mode().workspace_bytes);
  for (const Plan& plan : plans) bytes = std::max(bytes, plan.workspace_bytes);
  const Tensor workspace = empty({bytes}, {device, DType::u8});
  const Plan* leader = plans.data();
  double best = INFINITY;
  double spent = 0;
  for (const Plan& plan : plans) {
    // A slow favourite must not use up the time of those that would beat it.
    if (spent > kBudgetMs && &plan - leader > kFewestRivals) break;
    // The first run loads the kernel.
    if (!execute(handle, plan, tensors, workspace)) continue;
    // Something to keep the device busy, or a small kernel's time would be that of its launch.
    for (int run = 0; run < 8; ++run) workspace.fill(0);
    const gpu::Handle start = gpu::queue_event(device);
    for (int run = 0; run < 2; ++run) execute(handle, plan, tensors, workspace);
    const double milliseconds = gpu::milliseconds_between(start, gpu::queue_event(device));
    spent += milliseconds;
    // A later plan must win by more than the noise.
    if (milliseconds + 0.0005 < 0.98 * best) leader = &plan, best = milliseconds;
  }
  return *leader;
}

// Whether this is training, even under a NoGrad, or a Predictor's work.
bool will_repeat() {
  const Recorder* recorder = Recorder::newest();
  while (recorder != nullptr && recorder->tape == nullptr) recorder = recorder->next();
  return recorder != nullptr || DerivedStore::current != nullptr;
}

std::vector<int64_t> key_of(ConvPass pass, const ConvProblem& problem, DType dtype) {
  std::vector<int64_t> key = {static_cast<int>(pass), static_cast<int>(dtype),
                              mode().workspace_bytes, mode().deterministic,
                              problem.window.batch,   problem.window.rank,
                              problem.in_channels,    problem.out_channels,
                              problem.groups,         will_repeat()};
  for (const Sliding::Axis& axis : problem.window.axes)
    key.insert(key.end(), {axis.in, axis.kernel, axis.stride, axis.padding, axis.dilation});
  return key;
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

}  // namespace

std::string cudnn_name() { return text("cuDNN ", CUDNN_MAJOR, ".", CUDNN_MINOR); }

Tensor conv_by_cudnn(ConvPass pass, const ConvProblem& problem, const Tensor& first,
                     const Tensor& second) {
  const std::array<Shape, 3> shapes = shapes_of(problem);
  for (const Shape& shape : shapes)
    if (shape.numel() == 0 || shape.numel() > INT32_MAX) return {};
  if (!is_ordinary(problem.window)) return {};
  const int wanted = static_cast<int>(pass);
  Tensor result = empty(shapes[wanted], first.options(Layout::channels_last));
  Pointers tensors = {first.bytes(), wanted == 0 ? first.bytes() : second.bytes(), second.bytes()};
  tensors[wanted] = result.mutable_bytes();

  Cudnn& cudnn = cudnn_for(first.device());
  const auto [entry, is_new] = cudnn.plans.try_emplace(key_of(pass, problem, first.dtype()));
  std::vector<Plan>& plans = entry->second;
  if (is_new) {
    // A race can end differently in the next run, waits for the device, and takes long to pay.
    const bool may_race = !mode().deterministic && !is_capturing() && will_repeat();
    plans = suggested_plans(cudnn.handle, describe_pass(pass, problem, first.dtype()),
                            may_race ? kMostRacers : 1);
    if (plans.size() > 1) plans = {fastest(cudnn.handle, first.device(), plans, tensors)};
  }
  if (plans.empty() || !execute(cudnn.handle, plans[0], tensors,
                                empty({plans[0].workspace_bytes}, first.options(DType::u8)))) {
    return {};
  }
  note_kernel("cudnn");
  return result;
}

}  // namespace vt::detail
