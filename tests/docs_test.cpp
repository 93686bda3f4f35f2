#include "support.h"

TEST_SUITE_BEGIN("docs");

namespace {

std::string without_blanks(std::string text) {
  std::erase_if(text, [](char letter) { return letter == ' ' || letter == '\n'; });
  return text;
}

std::vector<Path> pages() {
  std::vector<Path> found = {"README.md", "CHANGELOG.md", "CONTRIBUTING.md", "ops/README.md"};
  for (const auto& entry : std::filesystem::directory_iterator("docs")) {
    if (entry.path().extension() == ".md") found.push_back(entry.path());
  }
  return found;
}

std::vector<std::string> all_between(const std::string& text, const std::string& start,
                                     const std::string& end) {
  std::vector<std::string> parts;
  for (size_t at = 0; (at = text.find(start, at)) != std::string::npos;) {
    at += start.size();
    parts.push_back(text.substr(at, text.find(end, at) - at));
  }
  return parts;
}

}  // namespace

TEST_CASE("every C++ snippet of the manual is part of an example or of the library") {
  std::string examples;
  for (const char* folder : {"examples", "engine", "ops"}) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      if (entry.is_regular_file()) examples += without_blanks(read_file(entry.path()));
    }
  }
  for (const Path& page : pages()) {
    for (const std::string& snippet : all_between(read_file(page), "```cpp", "```")) {
      CHECK_MESSAGE(has(examples, without_blanks(snippet)), page.string(), snippet);
    }
  }
}

TEST_CASE("every link of the manual leads to a file") {
  for (const Path& page : pages()) {
    for (const std::string& link : all_between(read_file(page), "](", ")")) {
      // One with a blank is a lambda's parameters.
      if (link.starts_with('#') || link.starts_with("http") || has(link, " ")) continue;
      CHECK_MESSAGE(exists(page.parent_path() / link.substr(0, link.find('#'))), page.string(),
                    ": ", link);
    }
  }
}
