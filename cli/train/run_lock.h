#pragma once

#include "commands.h"

namespace vt::cli {

/// A run's claim on its folder: --out; or under runs/, a new one or, to resume, the model's latest.
/// The system ends the lock with the process, however that ends.
class RunLock {
 public:
  /// Stands in the folder from a new run's start to its first checkpoint, so that --resume does not
  /// take an earlier run's files for that run's.
  static constexpr const char* kUnsaved = ".unsaved-run";

  /// Throws if another run has the folder, or it cannot be written. --profile claims nothing.
  explicit RunLock(const TrainFlags& flags);
  /// Unless training began, it leaves things as they were.
  ~RunLock();
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;

  const Path& path() const { return path_; }
  void begin_training() { to_undo_.clear(); }

 private:
  Path path_;
  int folder_ = -1;
  std::vector<Path> to_undo_;
};

}  // namespace vt::cli
