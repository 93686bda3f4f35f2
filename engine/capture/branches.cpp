#include <vistape/engine/capture/branches.h>
#include <vistape/engine/ranks.h>

namespace vt {

void side_by_side(const std::function<void()>& work) {
  // Norms and losses may sum over processes, and those sums must stay in order.
  detail::ranks_of_batch() != nullptr ? work() : detail::on_branch(work);
}

void add_weight_gradient(Gradients& grads, int input, const std::function<Tensor()>& compute) {
  if (grads.needed(input)) detail::on_branch([&] { grads.add(input, compute()); });
}

namespace detail {

void on_branch(const std::function<void()>& work) {
  Branches::newest() != nullptr ? Branches::newest()->add(work) : work();
}

Tensor rearranged_weight(const std::function<Tensor()>& function) {
  if (Branches::newest() == nullptr) return function();
  const Override rearranging(Branches::newest()->is_rearranging, true);
  return function();
}

void Branches::add(const Work& work) {
  growing_ != nullptr ? work() : extend(open_.emplace_back(Branch{added_++ % kSideStreams}), work);
}

void Branches::extend(Branch& branch, const Work& work) {
  const Override growing(growing_, &branch);
  if constexpr (kWithCuda) branch.end = queue_aside(device_, branch.side, work);
  note_kernel("aside");
}

void Branches::on_access(const TensorState& x, Access access) {
  if (access == Access::copy_handle) return;
  const bool is_write = access == Access::write;
  if (growing_ != nullptr) growing_->is_written[x.storage] |= is_write;
  for (size_t count = open_.size(); count > 0; --count) {
    const Branch& other = open_[count - 1];
    if (&other == growing_ || !other.clashes(x.storage, is_write)) continue;
    if (growing_ == nullptr) return join_first(count);
    gpu::queue_wait(device_, other.end);
  }
}

void Branches::on_record(const Node& node) {
  if (is_rearranging) rearranging_nodes_.insert(node.recorded);
}

void Branches::around_node(const Node& node, const Work& work) {
  rearranging_nodes_.contains(node.recorded) ? add(work) : work();
  constexpr int64_t kBytesHeld = 48 << 20;  // More buys only about 1 % of a step's time.
  join(kBytesHeld);
}

// A gradient that a branch is still making is added to its leaf there too.
void Branches::around_ready(const Tensor&, const Tensor& gradient, const Work& work) {
  for (auto branch = open_.rbegin(); growing_ == nullptr && branch != open_.rend(); ++branch)
    if (branch->clashes(state_of(gradient).storage, false)) return extend(*branch, work);
  work();
}

void Branches::join(int64_t most_bytes) {
  int64_t bytes = 0;
  for (size_t count = open_.size(); count > 0 && growing_ == nullptr; --count) {
    for (const auto& [storage, is_written] : open_[count - 1].is_written)
      if (storage.use_count() == 1) bytes += storage->block->capacity();
    if (bytes > most_bytes) return join_first(count);
  }
}

void Branches::join_first(size_t count) {
  for (; count > 0; --count, open_.pop_front()) gpu::queue_wait(device_, open_.front().end);
}

}  // namespace detail
}  // namespace vt
