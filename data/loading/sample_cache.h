#pragma once

#include <atomic>
#include <mutex>

#include <vistape/data/datasets/stored_sample.h>
#include <vistape/data/loader.h>
#include <vistape/tensor/hook.h>

namespace vt::detail {

/// Keeps samples until it is full, and evicts none: when every epoch is shuffled afresh, no sample
/// is likelier to come soon than another. Any thread may call it.
class SampleCache : Immovable {
 public:
  using Entry = std::shared_ptr<const StoredSample>;

  /// With `is_shared`, what the process's other caches hold counts against the limit too.
  SampleCache(int64_t samples, double most_bytes, bool is_shared)
      : entries_(samples), most_bytes_(most_bytes), is_shared_(is_shared) {}
  ~SampleCache() { in_all_caches_ -= bytes_; }

  /// Null if it is not there.
  Entry find(int64_t index) const {
    const std::lock_guard lock(mutex_);
    return entries_[index];
  }

  void offer(int64_t index, const Entry& sample) {
    int64_t bytes = sizeof(StoredSample);
    for (const Raster* part : sample->parts()) bytes += part->size_in_bytes();
    const std::lock_guard lock(mutex_);
    if (entries_[index]) return;
    const int64_t held = is_shared_ ? in_all_caches_.load() : bytes_;
    if (static_cast<double>(held + bytes) > most_bytes_) {
      is_full_ = true;
      return;
    }
    entries_[index] = sample;
    ++samples_;
    bytes_ += bytes;
    in_all_caches_ += bytes;
  }

  LoaderStats stats() const {
    const std::lock_guard lock(mutex_);
    return {0, samples_, static_cast<double>(bytes_) / 1e9, is_full_};
  }

 private:
  static inline std::atomic<int64_t> in_all_caches_ = 0;
  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
  double most_bytes_;
  bool is_shared_, is_full_ = false;
  int64_t samples_ = 0, bytes_ = 0;
};

/// The bytes that this process can still take: the least of what the machine has available, and of
/// what its control groups and resource limits leave. `root` stands for / in tests.
double usable_memory(const Path& root = "/");

}  // namespace vt::detail
