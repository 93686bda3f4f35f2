#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <unordered_map>
#include <vector>

#include <vistape/tensor/backend/arena.h>
#include <vistape/tensor/backend/gpu.h>
#include <vistape/tensor/error.h>
#include <vistape/tensor/memory.h>

namespace vt {
namespace {

using detail::kSharedPool;

// 128 sizes to each doubling: under 1 % is wasted, and near sizes share blocks.
int64_t size_class(int64_t bytes) {
  const auto step =
      std::max<int64_t>(256, static_cast<int64_t>(std::bit_floor<uint64_t>(bytes) / 128));
  return (bytes + step - 1) / step * step;
}

// What is installed, or less in a container.
double host_bytes() {
  static const double bytes =
      std::min(static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)),
               detail::group_memory_limit("", {"memory.max", "memory.limit_in_bytes"}));
  return bytes;
}

// The shared pool keeps whole blocks by size. A private one is an arena, as its size is known
// ahead.
class Pool {
 public:
  explicit Pool(Device device) : device_(device) {}

  void* take(int64_t bytes, int64_t part) {
    void* block = part == kSharedPool ? take_shared(bytes) : take_private(bytes, parts_[part]);
    stats.cached -= bytes;
    stats.in_use += bytes;
    stats.handed_out += bytes;
    stats.peak = std::max(stats.peak, stats.in_use);
    most_ever_ = std::max(most_ever_, stats.in_use);
    recent_peak = std::max(recent_peak, stats.in_use);
    return block;
  }

  void give(void* block, int64_t bytes, int64_t part) {
    stats.in_use -= bytes;
    stats.cached += bytes;
    if (part == kSharedPool) return spare_[bytes].push_back(block);
    parts_[part].arena.give(static_cast<char*>(block), bytes);
    if (parts_[part].is_closed) close_part(part);
  }

  int64_t open_part(int64_t expected_bytes) {
    detail::Arena arena;
    if (expected_bytes > 0 && !memory_options().exact) {
      release_cached();
      // If the card has no such room, the arena grows block by block.
      const int64_t bytes = size_class(expected_bytes);
      if (void* segment = ask_system(bytes)) arena.add_segment(counted(segment, bytes), bytes);
    }
    parts_[++last_part_] = {arena};
    return last_part_;
  }

  void close_part(int64_t part) {
    parts_[part].is_closed = true;
    if (!parts_[part].arena.is_unused()) return;
    for (const auto& [start, bytes] : parts_[part].arena.segments()) spare_[bytes].push_back(start);
    parts_.erase(part);
  }

  void release_cached() {
    for (auto& [bytes, blocks] : spare_) {
      while (!blocks.empty()) {
        void* block = blocks.back();
        blocks.pop_back();
        stats.cached -= bytes;
        device_.is_cuda() ? detail::gpu::release(device_, block) : std::free(block);
      }
    }
    spare_.clear();
    if (!device_.is_cuda()) malloc_trim(0);
  }

  std::mutex mutex;
  MemoryStats stats;
  int64_t recent_peak = 0;

 private:
  struct Part {
    detail::Arena arena;
    bool is_closed = false;
  };

  void* take_shared(int64_t bytes) {
    if (spare_[bytes].empty()) return grow(bytes, true);
    void* block = spare_[bytes].back();
    spare_[bytes].pop_back();
    return block;
  }

  void* take_private(int64_t bytes, Part& part) {
    // Exact sizes would leave the next block unaligned.
    if (char* block = part.arena.take(bytes, !memory_options().exact)) return block;
    // Freeing waits for the device, which the work in a private pool may not do.
    part.arena.add_segment(grow(bytes, false), bytes);
    return part.arena.take(bytes, false);
  }

  char* counted(void* block, int64_t bytes) {
    ++stats.system_allocations;
    stats.cached += bytes;
    return static_cast<char*>(block);
  }

  char* grow(int64_t bytes, bool may_release) {
    // Inputs of ever-changing size would otherwise fill the cache with blocks that never fit.
    constexpr int64_t kAlwaysKept = int64_t{256} << 20;
    constexpr int64_t kLargeBlock = int64_t{16} << 20, kLargeJob = int64_t{1} << 30;
    const bool needs_room = detail::spares_memory && !device_.is_cuda() && bytes >= kLargeBlock &&
                            stats.in_use + stats.cached + bytes > kLargeJob;
    if (may_release && (needs_room || stats.cached > std::max(kAlwaysKept, 4 * most_ever_)))
      release_cached();
    void* block = ask_system(bytes);
    if (block == nullptr && may_release) {
      release_cached();
      block = ask_system(bytes);
    }
    if (block == nullptr) {
      const int64_t available = device_.is_cuda()
                                    ? detail::gpu::free_bytes(device_)
                                    : static_cast<int64_t>(host_bytes()) - stats.in_use;
      fail("allocate", device_, " is out of memory: asked for ", bytes, " bytes with ",
           stats.in_use, " in use and ", available, " free");
    }
    return counted(block, bytes);
  }

  void* ask_system(int64_t bytes) const {
    if (device_.is_cuda()) return detail::gpu::allocate(device_, bytes);
    // Linux promises memory that it lacks, and kills the process that then touches it.
    if (static_cast<double>(stats.in_use + stats.cached + bytes) > host_bytes()) return nullptr;
    void* block = nullptr;
    // Touching a large block for the first time is several times faster in huge pages.
    constexpr int64_t kHugePage = 2 << 20;
    if (posix_memalign(&block, bytes < kHugePage ? 64 : kHugePage, bytes) != 0) return nullptr;
    if (bytes >= kHugePage) madvise(block, bytes, MADV_HUGEPAGE);
    return block;
  }

  Device device_;
  int64_t most_ever_ = 0;
  int64_t last_part_ = kSharedPool;
  std::unordered_map<int64_t, std::vector<void*>> spare_;
  std::map<int64_t, Part> parts_;
};

struct LockedPool {
  Pool* pool;
  std::unique_lock<std::mutex> lock;
  Pool* operator->() const { return pool; }
};

LockedPool pool_of(Device device) {
  // Never destroyed: tensors in static storage may die after any static of ours.
  static auto& mutex = *new std::mutex;
  static auto& pools = *new std::map<int, Pool>;
  const std::lock_guard lock(mutex);
  Pool& pool = pools.try_emplace(device.index(), device).first->second;
  return {&pool, std::unique_lock(pool.mutex)};
}

}  // namespace

MemoryStats memory_stats(Device device) { return pool_of(device)->stats; }
void release_cached_memory(Device device) { pool_of(device)->release_cached(); }

void reset_peak_memory(Device device) {
  const LockedPool pool = pool_of(device);
  pool->stats.peak = pool->stats.in_use;
}

MemoryOptions& memory_options() {
  static MemoryOptions options;
  return options;
}

namespace detail {

int64_t bytes_needed_by(Device device, const std::function<void()>& work) {
  pool_of(device)->recent_peak = 0;
  work();
  const LockedPool pool = pool_of(device);
  return std::max<int64_t>(0, pool->recent_peak - pool->stats.in_use);
}

PrivatePool::PrivatePool(Device device, int64_t expected_bytes)
    : device_(device), id_(pool_of(device)->open_part(expected_bytes)) {}
PrivatePool::~PrivatePool() { pool_of(device_)->close_part(id_); }

Block::Block(Device device, int64_t bytes, int64_t pool)
    : device_(device), capacity_(memory_options().exact ? bytes : size_class(bytes)), pool_(pool) {
  if (bytes == 0) return;
  data_ = pool_of(device)->take(capacity_, pool);
  if (memory_options().poison) set_bytes(data_, device, 0xFF, bytes);
}

Block::~Block() {
  if (capacity_ > 0) pool_of(device_)->give(data_, capacity_, pool_);
}

void copy_bytes(void* to, Device to_device, const void* from, Device from_device, int64_t bytes) {
  if (bytes == 0 || to == from) return;
  if (!from_device.is_cuda() && !to_device.is_cuda()) {
    std::memcpy(to, from, bytes);
  } else if (!from_device.is_cuda() || from_device == to_device) {
    gpu::copy(to_device, to, from, bytes);
  } else {
    if (to_device.is_cuda()) synchronize(to_device);
    gpu::copy(from_device, to, from, bytes);
    synchronize(from_device);
  }
}

void set_bytes(void* to, Device device, int value, int64_t bytes) {
  if (bytes == 0) return;
  if (device.is_cuda()) return gpu::set_bytes(device, to, value, bytes);
  std::memset(to, value, bytes);
}

}  // namespace detail
}  // namespace vt
