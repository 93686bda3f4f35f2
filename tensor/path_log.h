#pragma once

#include <set>
#include <string>
#include <string_view>

namespace vt::detail {

/// Collects the names of the tuned paths taken while it lives, so that tests can prove them.
class PathLog {
 public:
  PathLog();
  ~PathLog();
  PathLog(const PathLog&) = delete;
  PathLog& operator=(const PathLog&) = delete;

  std::set<std::string> taken;

 private:
  PathLog* outer_;
};

void note_path(std::string_view name);

}  // namespace vt::detail
