#pragma once

#include <functional>
#include <memory>

#include <vistape/engine/graph.h>

namespace vt {

/// Runs a step as one CUDA graph. Every call does the step exactly once: the first runs the
/// function, the second captures it and replays that, and later ones only replay.
///
/// So the step must do the same device work each time, on the same tensors. Refill its inputs with
/// copy_from, and set the learning rate, between calls. Random numbers and batch statistics move on
/// by themselves; host variables keep the values that they had when captured. Reading or uploading
/// a value inside the step throws, as does calling it after one of its tensors was replaced or the
/// mode was changed.
///
/// On the CPU, and under a Profiler or anomaly detection, every call runs the function. The CPU
/// still checks the rules, so that a program which works there works on a GPU.
class CapturedStep {
 public:
  /// `step` may return an undefined tensor.
  CapturedStep(Device device, std::function<Tensor()> step);
  ~CapturedStep();

  /// Returns a copy of the step's result, without waiting for the device.
  Tensor operator()();

 private:
  struct Recording;
  Device device_;
  std::function<Tensor()> step_;
  bool is_warm_ = false;
  int64_t bytes_needed_ = 0;
  std::unique_ptr<Recording> recording_;
};

/// Calls `work`. In a step that a GPU captures, its kernels run beside later ones, until those use
/// a tensor that it wrote or write one that it used. It must reach all memory through Tensors.
/// While several processes train together, it runs in line.
void side_by_side(const std::function<void()>& work);

/// For a backward closure: grads.add(input, compute()) if that is needed. In a step that a GPU
/// captures, it runs beside the rest of backward, which suits a gradient that only a leaf waits
/// for.
void add_weight_gradient(Gradients& grads, int input, const std::function<Tensor()>& compute);

namespace detail {
bool is_capturing();
/// side_by_side(), for work that is known to keep any sums over processes in order.
void on_branch(const std::function<void()>& work);
/// function(), for ops that only rearrange a weight: their backward joins its gradient's branch.
Tensor rearranged_weight(const std::function<Tensor()>& function);
}  // namespace detail
}  // namespace vt
