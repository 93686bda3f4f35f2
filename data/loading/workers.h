#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <thread>
#include <vector>

namespace vt::detail {

/// Lasting threads that take jobs in the order given, and finish all of them before they end.
class Workers {
 public:
  /// One for each core that the process may use, up to `most` and to 64.
  explicit Workers(int64_t most = INT64_MAX);

  int64_t count() const { return std::ssize(threads_); }

  /// The future throws what the job did.
  template <class Job>
  auto submit(Job job) {
    std::packaged_task<decltype(job())()> task(std::move(job));
    auto future = task.get_future();
    const std::lock_guard lock(mutex_);
    jobs_.emplace_back([task = std::move(task)]() mutable { task(); });
    has_news_.notify_one();
    return future;
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any has_news_;
  std::deque<std::packaged_task<void()>> jobs_;
  std::vector<std::jthread> threads_;  // Last, so that they end before the rest does.
};

}  // namespace vt::detail
