#include <sys/resource.h>

#include <fstream>

#include <vistape/data/loader.h>
#include <vistape/tensor/memory.h>

namespace vt::detail {
namespace {

// The number that follows `key` in a file of the kernel's, or 0.
double number_in(const Path& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string word; file >> word && word != key;) {
  }
  double number = 0;
  return file >> number ? number : 0;
}

}  // namespace

double usable_memory(const Path& root) {
  const auto taken = [&](const char* key) {
    return 1024 * number_in(root / "proc/self/status", key);
  };
  double bytes =
      std::min(1024 * number_in(root / "proc/meminfo", "MemAvailable:"),
               group_memory_limit(root, {"memory.max", "memory.high", "memory.limit_in_bytes"}) -
                   taken("VmRSS:"));
  for (const auto& [resource, key] : {std::pair(RLIMIT_AS, "VmSize:"), {RLIMIT_DATA, "VmData:"}}) {
    rlimit limit = {};
    if (getrlimit(resource, &limit) == 0)
      bytes = std::min(bytes, static_cast<double>(limit.rlim_cur) - taken(key));
  }
  return std::max(bytes, 0.0);
}

}  // namespace vt::detail
