#include <vistape/engine/interop.h>
#include <vistape/tensor/backend/gpu.h>
#include <vistape/tensor/cuda.h>

namespace vt::detail {
namespace {

class StreamChoice : Immovable {
 public:
  StreamChoice(Device device, cudaStream_t theirs, bool in_order)
      : ours_(cuda_stream(device)),
        theirs_(theirs),
        handover_(in_order ? gpu::queue_event(device) : nullptr),
        choice_(chosen_stream(), theirs) {
    if (in_order) gpu::queue_wait(device, handover_);
    // cuBLAS gets a workspace for each new stream, which a caller's graph capture would forbid.
    check_cuda(cudaThreadExchangeStreamCaptureMode(&capture_mode_), "CallerScope");
  }

  // A failure here is reported by the next call to CUDA that is checked.
  ~StreamChoice() {
    cudaThreadExchangeStreamCaptureMode(&capture_mode_);
    if (handover_ == nullptr) return;
    cudaEventRecord(static_cast<cudaEvent_t>(handover_.get()), theirs_);
    cudaStreamWaitEvent(ours_, static_cast<cudaEvent_t>(handover_.get()));
  }

 private:
  gpu::KeepCurrent callers_device_;
  cudaStream_t ours_, theirs_;
  gpu::Handle handover_;
  Override<cudaStream_t> choice_;
  cudaStreamCaptureMode capture_mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace

std::shared_ptr<void> choose_stream(Device device, void* stream, bool in_order) {
  return std::make_shared<StreamChoice>(
      device, stream != nullptr ? static_cast<cudaStream_t>(stream) : cudaStreamLegacy, in_order);
}

}  // namespace vt::detail
