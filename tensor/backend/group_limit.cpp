#include <cmath>
#include <fstream>

#include <vistape/tensor/memory.h>

namespace vt {

// Each line of /proc/self/cgroup is "id:controllers:path". A limit on any folder above counts too.
double detail::group_memory_limit(const std::string& root,
                                  std::initializer_list<const char*> files) {
  double limit = INFINITY;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool is_unified = line.starts_with("0::");
    if (!is_unified && line.find(":memory:") == std::string::npos) continue;
    const std::string top = root + (is_unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory");
    const std::string path = line.substr(line.find('/')) + '/';
    for (size_t end = 0; end != std::string::npos; end = path.find('/', end + 1)) {
      for (const char* name : files)
        if (double bytes = 0; std::ifstream(top + path.substr(0, end + 1) + name) >> bytes)
          limit = std::min(limit, bytes);
    }
  }
  return limit;
}

}  // namespace vt
