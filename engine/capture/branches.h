#pragma once

#include <deque>
#include <set>

#include <vistape/engine/capture.h>
#include <vistape/engine/tape.h>
#include <vistape/tensor/backend/gpu.h>

// In a captured step, work that nothing needs soon, such as a weight's gradient, goes on a branch
// of the CUDA graph, where it fills the gaps between the other kernels.
namespace vt::detail {

/// Lives while a GPU's step is captured, and makes later work wait for a branch only when it must.
class Branches : public Listed<Branches>, AccessHook, TapeHook {
 public:
  using Listed<Branches>::newest;
  explicit Branches(Device device) : device_(device) {}

  void add(const Work& work);
  /// Later work waits for the oldest branches, until the rest keep at most this much memory from
  /// being reused; by default, for all.
  void join(int64_t most_bytes = -1);

  bool is_rearranging = false;

 private:
  struct Branch {
    int side;
    std::map<std::shared_ptr<Storage>, bool> is_written = {};
    gpu::Handle end = {};

    bool clashes(const std::shared_ptr<Storage>& storage, bool is_write) const {
      const auto use = is_written.find(storage);
      return use != is_written.end() && (is_write || use->second);
    }
  };
  void extend(Branch& branch, const Work& work);
  void join_first(size_t count);

  void on_access(const TensorState& x, Access access) override;
  void on_record(const Node& node) override;
  void around_node(const Node& node, const Work& work) override;
  void around_ready(const Tensor& leaf, const Tensor& gradient, const Work& work) override;
  void around_backward(const Tape&, const Work& work) override {
    work();
    join();
  }

  Device device_;
  int added_ = 0;
  std::deque<Branch> open_;  // Oldest first.
  Branch* growing_ = nullptr;
  std::set<int64_t> rearranging_nodes_;
};

// What capture needs of CUDA; these exist only in builds that have it.
inline constexpr int kSideStreams = 4;
/// One more, for sums over processes.
inline constexpr int kStreamOfSums = kSideStreams;
/// Puts what `queue` asks for on that side stream, after the work so far. Returns its end's event.
gpu::Handle queue_aside(Device device, int side, const std::function<void()>& queue);
/// The work that `queue` puts on the stream, as a CUDA graph. None of it runs until launch_graph.
gpu::Handle capture_graph(Device device, const std::function<void()>& queue);
void launch_graph(Device device, const gpu::Handle& graph);

}  // namespace vt::detail
