#include <map>
#include <mutex>
#include <utility>

#include <vistape/tensor/backend/gpu.h>
#include <vistape/tensor/index_guard.h>

namespace vt {

IndexGuard::IndexGuard(const char* op, Device device, const char* rule)
    : op_(op), rule_(rule), device_(device), fault_(&fault_of(device)) {}

IndexGuard::Fault& IndexGuard::fault_of(Device device) {
  thread_local Fault on_cpu = {};
  if (!device.is_cuda()) return on_cpu;
  static std::mutex mutex;
  // Never destroyed: kernels may still be running when the program ends.
  static auto& on_gpu = *new std::map<int, detail::gpu::Handle>;
  const std::lock_guard lock(mutex);
  detail::gpu::Handle& memory = on_gpu[device.index()];
  if (!memory) {
    memory = detail::gpu::allocate_pinned(device, sizeof(Fault));
    new (memory.get()) Fault{};
  }
  return *static_cast<Fault*>(memory.get());
}

void IndexGuard::throw_if_tripped(Device device) {
  Fault& current = fault_of(device);
  if (current.op == nullptr) return;
  const Fault fault = std::exchange(current, {});
  if (fault.rule != nullptr) fail(fault.op, fault.rule);
  fail(fault.op, "indices must be from 0 to ", fault.limit - 1, ", got ", fault.index);
}

}  // namespace vt
