#include <vistape/engine/capture.h>
#include <vistape/engine/profiler.h>
#include <vistape/tensor/backend.h>
#include <vistape/tensor/copy.h>
#include <vistape/tensor/mode.h>
#include <vistape/tensor/state.h>

namespace vt {
namespace {

constexpr std::string_view kOp = "CapturedStep";

Tensor copy_of(const Tensor& x) {
  return x.defined() ? detail::gathered(x, detail::View::of(x), x.layout()) : x;
}

}  // namespace

struct CapturedStep::Recording {
  explicit Recording(Device device) : notes(device) {}
  detail::Capture notes;
  Mode how = mode();
  detail::gpu::Handle graph;
  Tensor result;

  void require_unchanged() const {
    require(mode() == how, kOp, "the mode has changed since the step was captured; make a new one");
    for (const auto& [storage, use] : notes.outside) {
      require(
          storage.use_count() > 1, kOp, "a ", use.shape,
          " tensor that the step uses has been replaced, and a replay would still use the old one; "
          "write into it with copy_from instead of assigning to it");
    }
  }
};

CapturedStep::CapturedStep(Device device, std::function<Tensor()> step)
    : device_(device), step_(std::move(step)) {
  require(step_ != nullptr, kOp, "the function is empty");
}

CapturedStep::~CapturedStep() = default;

void CapturedStep::capture() {
  auto recording = std::make_unique<Recording>(device_);
  struct Capturing {
    explicit Capturing(detail::Capture& notes) { detail::current_capture() = &notes; }
    ~Capturing() { detail::current_capture() = nullptr; }
  } const capturing(recording->notes);
  const auto run = [&] {
    recording->result = step_();
    detail::join_branches();
  };
  if (device_.is_cuda()) {
    recording->graph = detail::gpu::capture_graph(device_, run);
  } else {
    run();
  }
  recording_ = std::move(recording);
}

Tensor CapturedStep::operator()() {
  const bool is_watched = detail::is_profiling() || mode().detect_anomalies;
  if (!is_warm_ || is_watched || detail::current_capture() != nullptr) {
    Tensor result = copy_of(step_());
    is_warm_ = true;
    return result;
  }
  if (recording_ == nullptr) {
    capture();
  } else {
    recording_->require_unchanged();
    if (!device_.is_cuda()) return copy_of(step_());
  }
  if (device_.is_cuda()) {
    detail::gpu::launch_graph(device_, recording_->graph);
    for (const auto& [storage, use] : recording_->notes.outside) {
      if (use.is_written) storage->written = detail::current_version();
    }
  }
  return copy_of(recording_->result);
}

}  // namespace vt
