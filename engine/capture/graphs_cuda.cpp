#include <vistape/engine/capture/branches.h>
#include <vistape/tensor/cuda.h>

namespace vt::detail {
namespace {

constexpr std::string_view kOp = "CapturedStep";

constexpr int kStreamOfCapture = kStreamOfSums + 1;
struct OwnStreams {
  cudaStream_t each[kStreamOfCapture + 1];
};

cudaStream_t own_stream(Device device, int which) {
  cuda_stream(device);  // Makes it current.
  cudaStream_t& stream = from_kit<OwnStreams>(device).each[which];
  if (stream == nullptr) check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), kOp);
  return stream;
}

}  // namespace

gpu::Handle queue_aside(Device device, int side, const std::function<void()>& queue) {
  const gpu::Handle start = gpu::queue_event(device);
  const Override aside(chosen_stream(), own_stream(device, side));
  gpu::queue_wait(device, start);
  queue();
  return gpu::queue_event(device);
}

gpu::Handle capture_graph(Device device, const std::function<void()>& queue) {
  // Not the device's usual stream, where other threads' work would be captured too.
  cudaStream_t stream = own_stream(device, kStreamOfCapture);
  const Override capturing(chosen_stream(), stream);
  // Relaxed, since the pool may have to call cudaMalloc.
  check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), kOp);
  cudaGraph_t graph = nullptr;
  try {
    queue();
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    cudaGetLastError();
    throw;
  }
  check_cuda(cudaStreamEndCapture(stream, &graph), kOp);
  const gpu::Handle description(graph, cudaGraphDestroy);
  cudaGraphExec_t executable = nullptr;
  check_cuda(cudaGraphInstantiate(&executable, graph), kOp);
  return {executable, cudaGraphExecDestroy};
}

void launch_graph(Device device, const gpu::Handle& graph) {
  check_cuda(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph.get()), cuda_stream(device)), kOp);
  note_kernel("replay");
}

}  // namespace vt::detail
