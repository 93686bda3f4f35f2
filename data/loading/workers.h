#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <thread>
#include <vector>

#include <vistape/tensor/hook.h>

namespace vt::detail {

/// Lasting threads that take jobs in the order given.
class Workers : Immovable {
 public:
  /// One for each core that the process may use, up to `most` and to 64.
  explicit Workers(int64_t most = INT64_MAX);
  /// Waits for the running jobs, and drops the rest.
  ~Workers();

  int64_t count() const { return std::ssize(threads_); }

  /// The future throws what the job did.
  template <class Job>
  auto submit(Job job) {
    const auto task = std::make_shared<std::packaged_task<decltype(job())()>>(std::move(job));
    auto future = task->get_future();
    queue([task] { (*task)(); });
    return future;
  }

 private:
  void queue(std::function<void()> job);
  void serve();

  std::mutex mutex_;
  std::condition_variable has_news_;
  std::deque<std::function<void()>> jobs_;
  bool is_closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace vt::detail
