#include <charconv>
#include <cmath>

#include <vistape/data/datasets/columns.h>
#include <vistape/data/datasets/progress_line.h>
#include <vistape/data/sample_list.h>

namespace vt {
namespace {

double scale_from(const std::string& where, const std::string& field) {
  std::string number = field;
  if (const size_t comma = field.find(','); comma != std::string::npos) {
    require(field.size() != comma + 4 || field[0] == '0', where, "the comma in the scale '", field,
            "' may be a decimal point or part thousands; write it without");
    number[comma] = '.';
  }
  double scale = 0;
  const auto [stop, status] = std::from_chars(number.data(), number.data() + number.size(), scale);
  require(status == std::errc() && stop == number.data() + number.size() &&
              (scale > 0 || scale == -1) && std::isfinite(scale),
          where, "the scale must be a positive number such as 4 or 0.5, or -1, got '", field, "'");
  return scale;
}

// Titles, column names and Excel's "sep=;" name no file, neither one that exists nor a mistyped
// one.
bool is_heading(const Path& folder, const std::vector<std::string>& fields) {
  for (const std::string& field : fields) {
    if (detail::is_file(folder / field)) return false;
    for (const std::string_view ending : {".png", ".jp", ".ppm", ".pgm", ".pfm", ".npy", ".flo"})
      if (detail::lower_case(field).find(ending) != std::string::npos) return false;
  }
  return true;
}

// A line that starts with # is no comment if that is a column's name, a cell, or a file's name.
bool is_comment(std::string_view line, const Path& folder, const detail::Columns& columns,
                bool has_samples) {
  line.remove_prefix(std::min(line.find_first_not_of(" \t,;"), line.size()));
  if (!line.starts_with('#')) return false;
  const size_t end = line.find_first_of(",;\t");
  if (end == 1 && !has_samples && is_heading(folder, {std::string(line)})) return false;
  if (columns.is_row_without_leading_path(line))
    return is_heading(folder, {std::string(line)}) && !detail::ends_inside_quotes(line);
  return !detail::is_file(folder / line.substr(0, end)) &&
         !detail::is_file(folder / line.substr(0, line.find(' ')));
}

}  // namespace

std::vector<Sample> read_sample_list(const Path& path, bool files_must_exist) {
  std::vector<Sample> samples;
  detail::Columns columns;
  int64_t number = 0;
  const std::vector<std::string> lines = read_lines(path);
  detail::ProgressLine progress("lines checked", std::ssize(lines));
  while (number < std::ssize(lines)) {
    std::string line = lines[number];
    progress.show(number);
    require(!samples.empty() || number < 100'000, path.string(),
            "has no sample in its first 100,000 lines");
    require(line.size() < 1 << 16, path.string(), "line ", number + 1,
            " is over the limit of 64 KiB");
    const std::string where = text(path.string(), " line ", ++number);
    if (is_comment(line, path.parent_path(), columns, !samples.empty())) continue;
    while ((samples.empty() || columns.has_header()) && detail::ends_inside_quotes(line) &&
           number < std::ssize(lines) && line.size() < 1 << 16)
      line += '\n' + lines[number++];
    std::vector<std::string> fields = columns.fields_of(where, line);
    if (fields.empty()) continue;
    if (samples.empty() && is_heading(path.parent_path(), fields)) {
      columns.take_heading(where, line);
      continue;
    }
    if (samples.empty() && columns.take_bare_pair(where, line, path.parent_path()))
      fields = columns.fields_of(where, line);
    require(columns.has_truth() ? fields.size() == 3 || fields.size() == 4 : fields.size() == 2,
            where, "expected ",
            columns.has_truth() ? "'first second truth [scale]'"
                                : "'first second', as the first sample has no truth",
            ", got ", fields.size(),
            " field(s); quote paths with blanks, and start other text with #");
    const auto file = [&](int column) {
      Path listed = detail::listed_path(path.parent_path(), fields[column]);
      require(!files_must_exist || detail::is_file(listed), where, "there is no file '",
              listed.string(), "'; paths are relative to the list");
      return listed;
    };
    samples.push_back({fields[0], file(0), file(1), columns.has_truth() ? file(2) : ""});
    if (fields.size() == 4) samples.back().scale = scale_from(where, fields[3]);
  }
  require(!samples.empty(), path.string(), "lists no samples as 'first second truth [scale]'");
  return samples;
}

}  // namespace vt
