#include "run_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "run_folder.h"

namespace vt::cli {

namespace fs = std::filesystem;

RunLock::RunLock(const TrainFlags& flags) : path_(flags.out) {
  task_of(flags.model);  // Refuses an unknown model before it names a folder.
  const Path stem = Path("runs") / flags.model;
  if (flags.out.empty())
    path_ = flags.resume ? latest_and_unused(stem).first : latest_and_unused(stem).second;
  if (flags.profile || (flags.resume && !fs::is_directory(path_))) return;
  std::vector<Output> files;
  for (const char* name : RunFolder::kFiles) files.push_back({path_ / name});
  require_writable(files, {flags.data, flags.validate});

  bool is_new = fs::create_directories(path_);
  // Another run may have taken the same number just now.
  while (flags.out.empty() && !flags.resume && !is_new)
    is_new = fs::create_directories(path_ = latest_and_unused(stem).second);
  folder_ = open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  // Some network file systems have no locks, and must work without.
  require(flock(folder_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK, path_.string(),
          "another run is using this folder; wait for it, or give another --out");

  const Path marker = path_ / kUnsaved;
  const bool is_marked = fs::exists(marker);
  require(!flags.resume || !is_marked, "--resume", "there is nothing to resume: the last run in ",
          path_.string(), " ended before its first checkpoint",
          fs::exists(path_ / RunFolder::kCheckpoint)
              ? "; to resume the one before it, delete " + marker.string()
              : "");
  if (flags.resume || is_marked) return;
  write_file(marker, "");
  to_undo_ = {marker, is_new ? path_ : ""};
}

RunLock::~RunLock() {
  std::error_code ignored;
  for (const Path& made : to_undo_) fs::remove(made, ignored);
  if (folder_ >= 0) close(folder_);
}

}  // namespace vt::cli
