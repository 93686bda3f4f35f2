#include <array>

#include <vistape/tensor/backend/gpu.h>
#include <vistape/tensor/mode.h>

namespace vt {
namespace {
constexpr std::array<std::string_view, 4> kPrecisionNames = {"f64", "f32", "tf32", "bf16"};

}  // namespace

Precision fastest_precision(Device device) {
  return device.is_cuda() && detail::gpu::card_architecture(device) >= 80 ? Precision::bf16
                                                                          : Precision::tf32;
}

Precision parse_precision(std::string_view name) {
  for (size_t i = 0; i < kPrecisionNames.size(); ++i)
    if (kPrecisionNames[i] == name) return static_cast<Precision>(i);
  fail("precision", "expected f64, f32, tf32 or bf16, got '", name, "'");
}

std::ostream& operator<<(std::ostream& out, Precision precision) {
  return out << kPrecisionNames[static_cast<size_t>(precision)];
}

Mode& mode() {
  thread_local Mode current;
  return current;
}

ModeScope::ModeScope(const ModeChanges& changes)
    : ModeScope(Mode{changes.precision.value_or(mode().precision),
                     changes.reference_kernels.value_or(mode().reference_kernels),
                     changes.workspace_bytes.value_or(mode().workspace_bytes),
                     changes.deterministic.value_or(mode().deterministic),
                     changes.detect_anomalies.value_or(mode().detect_anomalies),
                     changes.cudnn.value_or(mode().cudnn)}) {}

}  // namespace vt
