#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include <vistape/tensor/backend/gpu.h>
#include <vistape/tensor/index_guard.h>

namespace vt {

namespace {

// Each thread's kernels report to a slot of its own, as far as there are enough.
constexpr int kFaultSlots = 256;
// Whose reads throw a slot's fault. Once that thread has ended, anyone's do.
std::atomic<std::thread::id> fault_readers[kFaultSlots];

struct FaultSlot {
  static inline std::atomic<unsigned> count = 0;
  int index = static_cast<int>(count++ % kFaultSlots);
  ~FaultSlot() {
    for (auto& reader : fault_readers)
      if (reader == std::this_thread::get_id()) reader = std::thread::id();
  }
};

}  // namespace

IndexGuard::IndexGuard(const char* op, Device device, const char* rule)
    : op_(op),
      rule_(rule),
      device_(device),
      fault_(faults_of(device) + (device.is_cuda() ? claim_slot() : 0)) {}

int IndexGuard::claim_slot(int slot) {
  thread_local const FaultSlot own;
  if (slot < 0) slot = own.index;
  fault_readers[slot] = std::this_thread::get_id();
  return slot;
}

IndexGuard::Fault* IndexGuard::faults_of(Device device) {
  thread_local Fault on_cpu = {};
  if (!device.is_cuda()) return &on_cpu;
  static std::mutex mutex;
  // Never destroyed: kernels may still be running when the program ends.
  static auto& on_gpu = *new std::map<int, detail::gpu::Handle>;
  const std::lock_guard lock(mutex);
  detail::gpu::Handle& memory = on_gpu[device.index()];
  if (!memory) {
    memory = detail::gpu::allocate_pinned(device, kFaultSlots * sizeof(Fault));
    std::fill_n(static_cast<Fault*>(memory.get()), kFaultSlots, Fault{});
  }
  return static_cast<Fault*>(memory.get());
}

void IndexGuard::throw_if_tripped(Device device) {
  Fault* faults = faults_of(device);
  for (int slot = 0; slot < (device.is_cuda() ? kFaultSlots : 1); ++slot) {
    const std::thread::id reader =
        device.is_cuda() ? fault_readers[slot].load() : std::thread::id();
    if ((reader != std::thread::id() && reader != std::this_thread::get_id()) ||
        faults[slot].op == nullptr)
      continue;
    const Fault fault = std::exchange(faults[slot], {});
    if (fault.rule != nullptr) fail(fault.op, fault.rule);
    fail(fault.op, "indices must be from 0 to ", fault.limit - 1, ", got ", fault.index);
  }
}

}  // namespace vt
