#pragma once

#include <cstdint>
#include <functional>

#include <vistape/tensor/device.h>
#include <vistape/tensor/hook.h>

namespace vt {

struct MemoryStats {
  int64_t in_use = 0;              ///< Bytes held by live tensors.
  int64_t peak = 0;                ///< The most in use since reset_peak_memory.
  int64_t cached = 0;              ///< Bytes kept for reuse, in private pools too.
  int64_t system_allocations = 0;  ///< Calls to malloc or cudaMalloc so far.
  int64_t handed_out = 0;          ///< Bytes given to tensors so far, counting each reuse.
};

MemoryStats memory_stats(Device device);
void reset_peak_memory(Device device);
/// Returns cached blocks to the system.
void release_cached_memory(Device device);

/// Aids for finding bugs, for all devices and threads.
struct MemoryOptions {
  /// Fill fresh blocks with NaN, so that an element that nothing wrote shows.
  bool poison = false;
  /// Give each tensor its own block of the exact size, so that sanitizers see every overrun.
  bool exact = false;
};

MemoryOptions& memory_options();

namespace detail {

/// The least of the limits that these files set on the process's control groups, or infinity.
double group_memory_limit(const std::string& root, std::initializer_list<const char*> files);

/// Runs `work`, and returns how far its peak of memory was above what is in use afterwards.
int64_t bytes_needed_by(Device device, const std::function<void()>& work);

/// A part of a device's pool. While it lives, blocks that were taken through it serve nothing else.
/// The bytes that it expects replace the pool's cache, as one piece.
class PrivatePool : Immovable {
 public:
  explicit PrivatePool(Device device, int64_t expected_bytes = 0);
  ~PrivatePool();

  int64_t id() const { return id_; }

 private:
  Device device_;
  int64_t id_;
};

inline constexpr int64_t kSharedPool = 0;

/// Lets the CPU's pool free its cache instead of growing past a gigabyte, as the CPU gets no
/// warning when memory is short. Training would pay for that with fresh pages at every step.
inline thread_local bool spares_memory = false;

/// Bytes borrowed from the device's pool. One stream orders all work on a device, so a block can be
/// reused as soon as its owner dies, even while its kernels are still queued.
class Block : Immovable {
 public:
  Block(Device device, int64_t bytes, int64_t pool);
  /// Memory that belongs to someone else.
  Block(Device device, void* foreign) : device_(device), data_(foreign) {}
  ~Block();

  void* data() const { return data_; }
  Device device() const { return device_; }
  int64_t pool() const { return pool_; }
  /// 0 for foreign memory.
  int64_t capacity() const { return capacity_; }

 private:
  Device device_;
  int64_t capacity_ = 0;
  int64_t pool_ = kSharedPool;
  void* data_ = nullptr;
};

/// Between any two devices. The bytes are in place on return if `to` is on the CPU.
void copy_bytes(void* to, Device to_device, const void* from, Device from_device, int64_t bytes);
void set_bytes(void* to, Device device, int value, int64_t bytes);

}  // namespace detail
}  // namespace vt
