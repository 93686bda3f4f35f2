#include <fstream>

#include "parsers.h"
#include "support.h"

TEST_SUITE_BEGIN("mutation");

namespace {

std::string mutated(std::string bytes, RandomStream& random) {
  const std::string inserts[] = {"\xFF\xFF\xFF\x7F",
                                 std::string(4, '\0'),
                                 "99999999999999999999",
                                 "-1",
                                 "\"",
                                 "[[",
                                 " ",
                                 "\n"};
  for (int64_t edits = 1 + random.below(3); edits > 0 && !bytes.empty(); --edits) {
    const size_t at = random.below(std::ssize(bytes));
    const int64_t kind = random.below(8);
    if (kind == 0) bytes.resize(at);
    if (kind == 1) bytes.erase(at, 1 + random.below(4));
    if (kind == 2 || kind == 3)
      bytes.replace(at, kind == 2 ? 0 : 4, inserts[random.below(std::ssize(inserts))]);
    if (kind > 3) bytes[at] = static_cast<char>(bytes[at] ^ 1 << random.below(8));
  }
  return bytes;
}

}  // namespace

TEST_CASE("each parser reads a damaged file, or refuses it with an Error") {
  const Scratch scratch;
  for (const Parser& parser : parsers()) {
    for (const std::string& ending : parser.endings) {
      const Path seed = scratch / ("seed" + ending);
      parser.write(seed);
      try {
        parser.read(seed);
      } catch (const Error& error) {
        if (!has(error.what(), "build again")) throw;
        skip(error.what());
        continue;
      }
      int refused = 0;
      for (int64_t round = 0; round < 1000; ++round) {
        INFO(parser.name, ending, ", round ", round);
        RandomStream random(1, round);
        std::ofstream(scratch / "damaged", std::ios::binary) << mutated(read_file(seed), random);
        try {
          parser.read(scratch / "damaged");
        } catch (const Error&) {
          ++refused;
        }
      }
      CHECK_MESSAGE(refused > 100, parser.name, ending);
    }
  }
}
