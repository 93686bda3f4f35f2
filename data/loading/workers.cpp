#include <algorithm>

#include <vistape/data/loading/workers.h>
#include <vistape/tensor/threads.h>

namespace vt::detail {

Workers::Workers(int64_t most) {
  const int64_t wanted = std::min<int64_t>({most, usable_cores(), 64});
  try {
    while (count() < wanted) threads_.emplace_back([this] { serve(); });
  } catch (const std::system_error&) {
    // Under a limit on threads or memory, fewer will do.
    if (threads_.empty()) throw;
  }
}

Workers::~Workers() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  has_news_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Workers::queue(std::function<void()> job) {
  {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
  }
  has_news_.notify_one();
}

void Workers::serve() {
  work_alone();
  while (true) {
    std::unique_lock lock(mutex_);
    has_news_.wait(lock, [&] { return is_closing_ || !jobs_.empty(); });
    if (is_closing_) return;
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
  }
}

}  // namespace vt::detail
