#include <charconv>

#include <vistape/tensor/backend/gpu.h>
#include <vistape/tensor/device.h>
#include <vistape/tensor/error.h>
#include <vistape/tensor/index_guard.h>
#include <vistape/tensor/state.h>
#include <vistape/tensor/threads.h>

namespace vt {

int cuda_device_count() { return detail::gpu::availability().count; }

std::string why_no_cuda() {
  if (cuda_device_count() == 0) return detail::gpu::availability().problem;
  return Device::automatic().is_cuda() ? "" : detail::gpu::why_unusable(Device::cuda());
}

Device Device::cuda(int index) {
  const int count = cuda_device_count();
  if (count == 0) fail("device", "CUDA was asked for, but ", why_no_cuda(), "; use the CPU");
  require(index >= 0 && index < count, "device", "there is no cuda:", index,
          "; the last GPU is cuda:", count - 1);
  Device device;
  device.index_ = index;
  return device;
}

Device Device::automatic() {
  for (int index = 0; index < cuda_device_count(); ++index)
    if (detail::gpu::why_unusable(cuda(index)).empty()) return cuda(index);
  return cpu();
}

Device Device::parse(std::string_view name) {
  if (name == "auto") return automatic();
  if (name == "cpu") return cpu();
  if (name == "cuda") return cuda();
  constexpr std::string_view kPrefix = "cuda:";
  if (name.starts_with(kPrefix)) {
    int index = 0;
    const char* last = name.data() + name.size();
    const auto [stop, status] = std::from_chars(name.data() + kPrefix.size(), last, index);
    if (status == std::errc() && stop == last) return cuda(index);
  }
  fail("device", "expected auto, cpu, cuda or cuda:N, got '", name, "'");
}

std::ostream& operator<<(std::ostream& out, Device device) {
  return device.is_cuda() ? out << "cuda:" << device.index() : out << "cpu";
}

std::string describe(Device device) {
  if (device.is_cuda()) return detail::gpu::describe(device);
  constexpr const char* kVectors[] = {"baseline vectors", "AVX2", "AVX-512"};
  const int threads = cpu_threads();
  return text(threads, threads == 1 ? " thread, " : " threads, ",
              kVectors[static_cast<int>(detail::cpu_vectors())]);
}

void synchronize(Device device) {
  detail::note_host_work("synchronize", "wait for the device; do that after the step");
  if (device.is_cuda()) detail::gpu::synchronize(device);
  IndexGuard::throw_if_tripped(device);
}

}  // namespace vt
