#pragma once

#include <vistape/tensor/device.h>
#include <vistape/tensor/dtype.h>

namespace vt {

/// Lets a functor refuse a bad index that it read from a tensor, without the host waiting for it.
/// The error is thrown by check() on the CPU, and on a GPU by the same thread's next read or
/// synchronize().
class IndexGuard {
 public:
  /// `op` must be a string literal, and so must a `rule` that replaces the usual one in the error.
  IndexGuard(const char* op, Device device, const char* rule = nullptr);

  VT_HD bool admits(int64_t index, int64_t limit) const {
    if (index >= 0 && index < limit) return true;
    *fault_ = {op_, rule_, index, limit};
    return false;
  }

  /// Call after the launch.
  void check() const {
    if (!device_.is_cuda()) throw_if_tripped(device_);
  }

  static void throw_if_tripped(Device device);
  /// Has this thread told of the faults in a slot, by default its own, and returns the slot.
  static int claim_slot(int slot = -1);

 private:
  struct Fault {
    const char *op, *rule;
    int64_t index;
    int64_t limit;
  };
  static Fault* faults_of(Device device);

  const char *op_, *rule_;
  Device device_;
  Fault* fault_;
};

}  // namespace vt
