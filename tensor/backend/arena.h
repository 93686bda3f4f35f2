#pragma once

#include <cstdint>
#include <map>

namespace vt::detail {

/// Cuts blocks of any size from a few large segments, and joins free neighbours again. It only
/// keeps the books.
class Arena {
 public:
  void add_segment(char* start, int64_t bytes) { segments_[start] = free_[start] = bytes; }

  /// From the smallest gap that fits; null if none does.
  char* take(int64_t bytes, bool may_cut) {
    auto best = free_.end();
    for (auto gap = free_.begin(); gap != free_.end(); ++gap) {
      const bool fits = may_cut ? gap->second >= bytes : gap->second == bytes;
      if (fits && (best == free_.end() || gap->second < best->second)) best = gap;
    }
    if (best == free_.end()) return nullptr;
    const auto [start, room] = *best;
    free_.erase(best);
    if (room > bytes) free_[start + bytes] = room - bytes;
    ++taken_;
    return start;
  }

  void give(char* start, int64_t bytes) {
    const auto gap = free_.emplace(start, bytes).first;
    join_with_next(gap);
    if (gap != free_.begin()) join_with_next(std::prev(gap));
    --taken_;
  }

  bool is_unused() const { return taken_ == 0; }
  const std::map<char*, int64_t>& segments() const { return segments_; }

 private:
  void join_with_next(std::map<char*, int64_t>::iterator gap) {
    const auto next = free_.find(gap->first + gap->second);
    if (next == free_.end() || segments_.contains(next->first)) return;
    gap->second += next->second;
    free_.erase(next);
  }

  std::map<char*, int64_t> segments_, free_;
  int64_t taken_ = 0;
};

}  // namespace vt::detail
