#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace vt {

/// The only exception that vistape throws. Its message reads "op: rule, actual values".
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {
template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}
}  // namespace detail

/// Throws an Error whose message is `op`, a colon and the streamed parts.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view op, const Parts&... parts) {
  throw Error(detail::text(op, ": ", parts...));
}

template <class... Parts>
void require(bool holds, std::string_view op, const Parts&... parts) {
  if (!holds) fail(op, parts...);
}

}  // namespace vt
