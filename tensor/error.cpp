#include <sstream>

#include <vistape/tensor/error.h>

namespace vt::detail {

std::string printed(std::initializer_list<Printable> parts) {
  std::ostringstream out;
  for (const Printable& part : parts) part.print(out, part.value);
  return out.str();
}

void throw_error(std::string_view op, std::initializer_list<Printable> parts) {
  throw Error(text(op, ": ", printed(parts)));
}

}  // namespace vt::detail
