#include <algorithm>

#include <vistape/data/loading/workers.h>
#include <vistape/tensor/threads.h>

namespace vt::detail {

Workers::Workers(int64_t most) {
  const auto serve = [this](const std::stop_token& closing) {
    work_alone();
    std::unique_lock lock(mutex_);
    for (; has_news_.wait(lock, closing, [this] { return !jobs_.empty(); }); lock.lock()) {
      std::packaged_task<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      lock.unlock();
      job();
    }
  };
  const int64_t wanted = std::min<int64_t>({most, usable_cores(), 64});
  try {
    while (count() < wanted) threads_.emplace_back(serve);
  } catch (const std::system_error&) {
    // Under a limit on threads or memory, fewer will do.
    if (threads_.empty()) throw;
  }
}

}  // namespace vt::detail
