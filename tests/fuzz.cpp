// A libFuzzer target for the parser that VISTAPE_PARSER names. It seeds the corpus folder itself.
#include <sys/mman.h>
#include <unistd.h>

#include <vistape/tensor/memory.h>

#include "parsers.h"

namespace {
Parser chosen;
}

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  vt::memory_options().exact = true;
  for (const Parser& parser : parsers()) {
    if (parser.name == VISTAPE_PARSER) chosen = parser;
  }
  if (*argc < 2 || !std::filesystem::is_directory((*argv)[1])) return 0;
  for (const std::string& ending : chosen.endings)
    chosen.write(vt::Path((*argv)[1]) / ("seed" + ending));
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) != static_cast<ssize_t>(size))
    std::abort();
  try {
    chosen.read(vt::text("/proc/self/fd/", file));
  } catch (const vt::Error&) {
    // The right answer to a damaged file.
  }
  return 0;
}
