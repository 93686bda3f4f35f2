#pragma once

#include <functional>
#include <vector>

#include <vistape/data/file.h>

/// One of our parsers or codecs, for the fuzzers and the mutation test.
struct Parser {
  std::string name;
  /// May throw vt::Error, and nothing else.
  std::function<void(const vt::Path&)> read;
  /// Writes valid files whose names end in these.
  std::vector<std::string> endings;
  std::function<void(const vt::Path&)> write;
};

std::vector<Parser> parsers();
