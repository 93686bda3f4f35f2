#pragma once

#include <doctest/doctest.h>

#include <set>

#include <vistape/vistape.h>

#include "verify/op_case.h"

using namespace vt;
using cli::relative_error;
using Values = std::vector<double>;
using Inputs = std::vector<Tensor>;

#ifdef __SANITIZE_ADDRESS__
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

bool switched_on(const char* variable);

/// Reports the running case as skipped, unless it fails. The caller leaves out what cannot run.
void skip(const std::string& reason);

/// The CPU, and the GPU if there is one.
std::vector<Device> devices();
/// The GPU alone; or nothing, and the case is skipped.
std::vector<Device> gpus();
/// The real data's folder, VISTAPE_DATA or ../shared/data; or empty, and the case is skipped.
Path real_data();

/// Calls work(i) on `count` threads at once, and waits for them.
void on_threads(int count, const std::function<void(int)>& work);

inline Values values_of(const Tensor& x) { return x.to_vector<double>(); }
inline bool all(const Tensor& mask) { return min(mask).item() != 0; }
inline bool has(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}
/// With -1 for what is unknown.
inline Values known(const Tensor& x) { return values_of(where(isfinite(x), x, -1)); }
inline Tensor leaf(const Values& values, Device device = {}) {
  return from_values(values, {std::ssize(values)}, {device}).set_requires_grad();
}

/// Checks that `action` throws an Error whose message has all of `words`.
void check_error(const std::function<void()>& action, const std::vector<std::string>& words,
                 const char* file, int line);
#define CHECK_ERROR(expression, ...) \
  check_error([&] { (void)(expression); }, {__VA_ARGS__}, __FILE__, __LINE__)

/// The names of the kernels that this thread launches while it lives, to prove a path.
struct KernelLog : detail::AccessHook {
  void on_kernel(std::string_view name) override { taken.emplace(name); }
  std::set<std::string> taken;
};

/// A fresh folder, removed afterwards.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  Path operator/(const std::string& name) const { return path_ / name; }
  Path file(const std::string& name, std::string_view contents) const;

 private:
  Path path_;
};

namespace doctest {
template <>
struct StringMaker<Values> {
  static String convert(const Values& values) {
    return vt::text(from_values(values, {std::ssize(values)})).c_str();
  }
};
}  // namespace doctest
