#pragma once

#include <concepts>
#include <optional>
#include <ostream>
#include <string_view>

#include <vistape/tensor/device.h>
#include <vistape/tensor/dtype.h>
#include <vistape/tensor/hook.h>

namespace vt {

/// How convolution, matrix products, correlation and attention treat f32 tensors.
enum class Precision {
  f64,   ///< As f32; and the programs make their models in f64.
  f32,   ///< Real f32 arithmetic.
  tf32,  ///< On GPUs from sm_80, factors are rounded to 11 significant bits. The default.
  bf16,  ///< Inputs and results of those ops are bf16; their sums are f32.
};

/// "f64", "f32", "tf32" or "bf16".
Precision parse_precision(std::string_view name);
std::ostream& operator<<(std::ostream& out, Precision precision);

/// bf16 on a GPU that has it in hardware (from sm_80), and otherwise tf32.
Precision fastest_precision(Device device);

/// The dtype of a model's parameters at a precision.
constexpr DType parameter_dtype(Precision precision) {
  return precision == Precision::f64 ? DType::f64 : DType::f32;
}

/// The switches that decide how ops compute. Each thread has its own.
struct Mode {
  Precision precision = Precision::tf32;
  /// Run every op's general form, never a tuned kernel or cuDNN.
  bool reference_kernels = false;
  /// The scratch memory that one convolution may use for unfolded patches.
  int64_t workspace_bytes = int64_t{512} << 20;
  /// Give the same bits on every run on one machine, on a GPU too. Slower.
  bool deterministic = false;
  /// Throw at the first recorded op whose output or gradient is not finite. Much slower.
  bool detect_anomalies = false;

  /// False leaves every convolution to cuBLAS, as in a build without cuDNN.
  bool cudnn = true;

  bool operator==(const Mode&) const = default;
};

Mode& mode();

/// The switches of a Mode that a ModeScope sets. The others stay as they are.
struct ModeChanges {
  std::optional<Precision> precision = {};
  std::optional<bool> reference_kernels = {};
  std::optional<int64_t> workspace_bytes = {};
  std::optional<bool> deterministic = {}, detect_anomalies = {}, cudnn = {};
};

/// Changes the thread's mode while it lives. An op's backward runs in the mode of its forward.
class ModeScope : detail::Override<Mode> {
 public:
  explicit ModeScope(const ModeChanges& changes);
  /// Sets every switch. A template, so that braces mean ModeChanges.
  template <std::same_as<Mode> Whole>
  explicit ModeScope(const Whole& wanted) : Override(mode(), wanted) {}
};

namespace detail {

inline bool allows_tf32() { return mode().precision >= Precision::tf32; }

/// Whether kernels that only a GPU has may run.
inline bool may_tune(Device device, DType dtype) {
  return device.is_cuda() && dtype != DType::f64 && !mode().reference_kernels;
}

}  // namespace detail
}  // namespace vt
