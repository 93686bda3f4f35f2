#include <vistape/tensor/index_guard.h>

#include <map>
#include <mutex>
#include <utility>

#include <vistape/tensor/backend.h>

namespace vt {

IndexGuard::IndexGuard(const char* op, Device device)
    : op_(op), device_(device), fault_(&fault_of(device)) {}

IndexGuard::Fault& IndexGuard::fault_of(Device device) {
  thread_local Fault on_cpu = {};
  if (!device.is_cuda()) return on_cpu;
  static std::mutex mutex;
  static std::map<int, Fault*> on_gpu;
  const std::lock_guard lock(mutex);
  Fault*& fault = on_gpu[device.index()];
  if (fault == nullptr) fault = new (detail::gpu::allocate_mapped(device, sizeof(Fault))) Fault{};
  return *fault;
}

void IndexGuard::throw_if_tripped(Device device) {
  Fault& current = fault_of(device);
  if (current.op == nullptr) return;
  const Fault fault = std::exchange(current, {});
  fail(fault.op, "indices must be from 0 to ", fault.limit - 1, ", got ", fault.index);
}

}  // namespace vt
