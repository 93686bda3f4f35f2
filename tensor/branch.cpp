#include <vistape/tensor/branch.h>
#include <vistape/tensor/path_log.h>
#include <vistape/tensor/state.h>

namespace vt::detail {

void run_aside(const std::function<void()>& queue) {
  Capture* capture = current_capture();
  capture != nullptr && capture->device.is_cuda() ? capture->branches.add(queue) : queue();
}

void join_branches(int64_t most_bytes) {
  if (current_capture() != nullptr) current_capture()->branches.join(most_bytes);
}

void Branches::add(const std::function<void()>& queue) {
  open_.emplace_back();
  is_adding_ = true;
  open_.back().end = gpu::queue_aside(device_, added_++ % gpu::kSideStreams, queue);
  is_adding_ = false;
  note_path("aside");
}

void Branches::note_use(const std::shared_ptr<Storage>& storage, bool is_write) {
  if (is_adding_) {
    open_.back().is_written[storage] |= is_write;
    for (size_t i = 0; i + 1 < open_.size(); ++i) {
      if (open_[i].clashes(storage, is_write)) gpu::queue_wait(device_, open_[i].end);
    }
    return;
  }
  for (size_t count = open_.size(); count > 0; --count) {
    if (open_[count - 1].clashes(storage, is_write)) return join_first(count);
  }
}

void Branches::join(int64_t most_bytes) {
  int64_t bytes = 0;
  for (size_t count = open_.size(); count > 0; --count) {
    for (const auto& [storage, is_written] : open_[count - 1].is_written) {
      if (storage.use_count() == 1) bytes += storage->block.capacity();
    }
    if (bytes > most_bytes) return join_first(count);
  }
}

void Branches::join_first(size_t count) {
  for (; count > 0; --count, open_.pop_front()) gpu::queue_wait(device_, open_.front().end);
}

}  // namespace vt::detail
