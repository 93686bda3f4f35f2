#include <utility>

#include <vistape/tensor/path_log.h>

namespace vt::detail {
namespace {
thread_local PathLog* open_log = nullptr;
}  // namespace

PathLog::PathLog() : outer_(std::exchange(open_log, this)) {}
PathLog::~PathLog() { open_log = outer_; }

void note_path(std::string_view name) {
  if (open_log != nullptr) open_log->taken.emplace(name);
}

}  // namespace vt::detail
