#pragma once

#include <vistape/engine/graph.h>

// For running vistape's ops inside a program that has its own streams, memory or autodiff.
namespace vt {

struct CallerOptions {
  /// A cudaStream_t; null is CUDA's default stream. The CPU has none.
  void* stream = nullptr;
  /// Gives memory that is aligned to 16 bytes and ready for work on that stream, or throws. Its
  /// deleter may run while such work is still queued. Without this, memory comes from our pool.
  std::function<std::shared_ptr<void>(int64_t bytes)> allocate = {};
};

/// While it lives, this thread's work on `device` uses the caller's stream and memory, and the
/// thread uses no other GPU. With our pool, that work is also ordered with all our other work on
/// the device. The host never waits.
class CallerScope : detail::AccessHook {
 public:
  CallerScope(Device device, CallerOptions options);

 private:
  std::shared_ptr<void> memory_for(Device device, int64_t bytes) const override;

  Device device_;
  CallerOptions options_;
  std::shared_ptr<void> stream_choice_;
};

struct Vjp {
  /// Cut off from the tape.
  Tensor output;
  /// From the output's gradient, that of each input that requires one; the others are undefined.
  /// Any thread may call it, once.
  std::function<std::vector<Tensor>(const Tensor& output_gradient)> backward;
};

/// function(inputs) on a tape of its own, which outlives the call. No input's grad() changes.
Vjp vjp(const TensorFunction& function, const std::vector<Tensor>& inputs);

namespace detail {
/// Queues this thread's work on `stream` until the result is freed.
std::shared_ptr<void> choose_stream(Device device, void* stream, bool in_order);
}  // namespace detail

}  // namespace vt
