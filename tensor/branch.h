#pragma once

#include <deque>
#include <functional>
#include <map>

#include <vistape/tensor/backend.h>

// In a captured step, work that nothing needs soon, such as a weight's gradient, goes on a branch
// of the CUDA graph, where it fills the gaps between the other kernels.
namespace vt::detail {

struct Storage;

/// Calls `queue`. In a captured step, its kernels run beside later ones until those use a tensor
/// that it wrote, or write one that it used. It must reach all memory through Tensors.
void run_aside(const std::function<void()>& queue);

/// Later work waits for the oldest branches, until the rest keep at most this much memory from
/// being reused; by default, for all.
void join_branches(int64_t most_bytes = -1);

/// The branches of a capture that later work does not wait for yet, oldest first.
class Branches {
 public:
  explicit Branches(Device device) : device_(device) {}

  void add(const std::function<void()>& queue);
  /// Before each use of a tensor's memory.
  void note_use(const std::shared_ptr<Storage>& storage, bool is_write);
  void join(int64_t most_bytes);

 private:
  struct Branch {
    std::map<std::shared_ptr<Storage>, bool> is_written;
    gpu::Handle end;

    bool clashes(const std::shared_ptr<Storage>& storage, bool is_write) const {
      const auto use = is_written.find(storage);
      return use != is_written.end() && (is_write || use->second);
    }
  };
  void join_first(size_t count);

  Device device_;
  int added_ = 0;
  bool is_adding_ = false;
  std::deque<Branch> open_;
};

}  // namespace vt::detail
