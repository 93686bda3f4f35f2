#pragma once

#include <optional>
#include <vector>

#include <vistape/data/file.h>

namespace vt {

struct ListedSample {
  /// The first path, as the list spells it.
  std::string name;
  Path first, second, truth;
  std::optional<double> scale = {};
};

/// A text file with one `first second truth [scale]` a line, whose paths are relative to the list.
/// Blanks, tabs, commas or semicolons separate; quotes protect them; # starts a comment. An error
/// names the line, and every listed file must exist.
std::vector<ListedSample> read_sample_list(const Path& path);

/// The lines of a text file in UTF-8 or, with a byte order mark, UTF-16; without their endings.
std::vector<std::string> read_lines(const Path& path);

}  // namespace vt
