#pragma once

#include <unistd.h>

#include <chrono>
#include <iostream>

#include <vistape/tensor/error.h>
#include <vistape/tensor/hook.h>

namespace vt::detail {

/// Shows on standard error how far a job is, if it takes long enough for anyone to wonder.
class ProgressLine : Immovable {
 public:
  using Clock = std::chrono::steady_clock;
  /// Prints "12 of 80 files matched", or without the total if that is 0.
  explicit ProgressLine(const std::string& what, int64_t total = 0,
                        Clock::duration patience = std::chrono::milliseconds(500))
      : what_(total > 0 ? text("of ", total, " ", what) : what), due_(Clock::now() + patience) {}
  ~ProgressLine() { std::cerr << erasure_; }

  void show(int64_t count) {
    if (Clock::now() < due_) return;
    const bool is_terminal = isatty(STDERR_FILENO) != 0;
    erasure_ = is_terminal ? "\r\033[K" : "";
    due_ = Clock::now() + std::chrono::milliseconds(is_terminal ? 100 : 5000);
    std::cerr << text(erasure_, "vistape: ", count, " ", what_, is_terminal ? "" : "\n");
  }

 private:
  std::string what_, erasure_;
  Clock::time_point due_;
};

}  // namespace vt::detail
