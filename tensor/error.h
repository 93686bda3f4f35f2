#pragma once

#include <initializer_list>
#include <ostream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace vt {

/// The only exception that vistape throws. Its message reads "op: rule, actual values".
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

/// Refers to anything that can be streamed, so that one compiled function writes every message.
struct Printable {
  const void* value;
  void (*print)(std::ostream& out, const void* value);

  template <class T>
  Printable(const T& any)
      : value(&any),
        print([](std::ostream& out, const void* at) { out << *static_cast<const T*>(at); }) {}
};

/// Literals of every length become one type, and manipulators such as std::fixed get an address.
template <class T>
using Passed = std::conditional_t<std::is_array_v<T> || std::is_function_v<T>,
                                  std::decay_t<const T>, const T&>;

std::string printed(std::initializer_list<Printable> parts);
[[noreturn, gnu::cold]] void throw_error(std::string_view op,
                                         std::initializer_list<Printable> parts);

}  // namespace detail

/// The parts, streamed one after another.
template <class... Parts>
std::string text(const Parts&... parts) {
  return detail::printed({detail::Passed<Parts>(parts)...});
}

/// Throws an Error whose message is `op`, a colon and the streamed parts.
template <class... Parts>
[[noreturn]] void fail(std::string_view op, const Parts&... parts) {
  detail::throw_error(op, {detail::Passed<Parts>(parts)...});
}

template <class... Parts>
void require(bool holds, std::string_view op, const Parts&... parts) {
  if (!holds) detail::throw_error(op, {detail::Passed<Parts>(parts)...});
}

}  // namespace vt
