#pragma once

#include <array>
#include <string>
#include <vector>

#include <vistape/data/file.h>

namespace vt::detail {

/// The file that a list in `folder` means by `name`, which may have backslashes.
Path listed_path(const Path& folder, std::string name);

/// Whether a cell in double quotes goes on in the next line.
bool ends_inside_quotes(std::string_view line);

/// Cuts a list's lines into first, second, truth and any scale. Errors name `where`.
class Columns {
 public:
  /// Later lines follow this one's order if it names the three files' columns.
  void take_heading(const std::string& where, std::string_view line);
  /// If this line is two images in `folder` and no more, so are all later ones.
  bool take_bare_pair(const std::string& where, std::string_view line, const Path& folder);
  bool has_truth() const { return has_truth_; }
  /// Whether the line has cells, under a header whose first column is such as an id.
  bool is_row_without_leading_path(std::string_view line) const;
  bool has_header() const { return cells_ > 0; }
  /// Empty for a blank line.
  std::vector<std::string> fields_of(const std::string& where, std::string_view line) const;

 private:
  std::string_view separators_;
  size_t cells_ = 0;
  bool has_truth_ = true, is_second_first_ = false;
  std::array<std::vector<size_t>, 4> places_;
};

}  // namespace vt::detail
