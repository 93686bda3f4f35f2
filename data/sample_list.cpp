#include <vistape/data/sample_list.h>

#include <algorithm>
#include <charconv>
#include <cmath>

namespace vt {
namespace {

constexpr std::string_view kBlanks = " \t";
constexpr auto kNowhere = std::string_view::npos;

void append_utf8(std::string& text, uint32_t code) {
  const int tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(tail == 0 ? code : (0xFF80U >> tail) | code >> 6 * tail);
  for (int i = tail - 1; i >= 0; --i) text += static_cast<char>(0x80U | (code >> 6 * i & 0x3FU));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  std::string text;
  for (size_t at = 2; at + 2 <= bytes.size(); at += 2) {
    uint32_t code = detail::number_at<uint16_t>(bytes, at, big_endian);
    if (code >> 10 == 0x36 && at + 4 <= bytes.size()) {
      at += 2;
      code = 0x10000 + ((code & 0x3FFU) << 10) +
             (detail::number_at<uint16_t>(bytes, at, big_endian) & 0x3FFU);
    }
    append_utf8(text, code);
  }
  return text;
}

// A doubled quote inside quotes is one quote, as spreadsheets write it.
std::string take_quoted(const std::string& where, std::string_view& line) {
  const char quote = line[0];
  std::string field;
  do {
    const size_t close = line.find(quote, 1);
    require(close != kNowhere, where, "a quote is not closed");
    field += line.substr(1, close - 1);
    line.remove_prefix(close + 1);
    if (line.starts_with(quote)) field += quote;
  } while (line.starts_with(quote));
  return field;
}

std::vector<std::string> split_at(const std::string& where, std::string_view line,
                                  std::string_view separators) {
  std::vector<std::string> fields;
  const std::string skipped = detail::text(separators, kBlanks);
  for (size_t start = 0;
       (start = line.find_first_not_of(skipped)) != kNowhere && line[start] != '#';) {
    line.remove_prefix(start);
    if (line[0] == '"' || line[0] == '\'') {
      fields.push_back(take_quoted(where, line));
      continue;
    }
    const std::string_view field =
        line.substr(0, std::min(line.find_first_of(separators), line.find(" # ")));
    fields.emplace_back(field.substr(0, field.find_last_not_of(kBlanks) + 1));
    line.remove_prefix(field.size());
  }
  return fields;
}

// A line with a separator of its own may have blanks inside its paths, so those are tried first.
std::vector<std::string> fields_of(const std::string& where, std::string_view line) {
  for (const std::string_view separators : {"\t", ";", ",", " \t"}) {
    std::vector<std::string> fields = split_at(where, line, separators);
    if (fields.size() == 3 || fields.size() == 4) return fields;
  }
  return split_at(where, line, " \t,;");
}

Path existing_file(const std::string& where, const Path& folder, std::string name) {
  std::error_code ignored;
  if (std::filesystem::is_regular_file(folder / name, ignored)) return folder / name;
  std::replace(name.begin(), name.end(), '\\', '/');
  require(std::filesystem::is_regular_file(folder / name, ignored), where, "there is no file '",
          (folder / name).string(), "'; paths are relative to the list");
  return folder / name;
}

double scale_from(const std::string& where, const std::string& field) {
  double scale = 0;
  const auto [stop, status] = std::from_chars(field.data(), field.data() + field.size(), scale);
  require(status == std::errc() && stop == field.data() + field.size() && scale > 0 &&
              std::isfinite(scale),
          where, "the scale must be a positive number such as 4 or 0.5, got '", field, "'");
  return scale;
}

}  // namespace

std::vector<std::string> read_lines(const Path& path) {
  std::string text = read_file(path);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    text = from_utf16(text, text[0] == '\xFE');
  require(text.find('\0') == kNowhere, path.string(), "is not a text file in UTF-8");
  std::vector<std::string> lines;
  for (size_t at = text.starts_with("\xEF\xBB\xBF") ? 3 : 0; at < text.size();) {
    const size_t end = std::min(text.find_first_of("\r\n", at), text.size());
    lines.push_back(text.substr(at, end - at));
    at = end + (text.compare(end, 2, "\r\n") == 0 ? 2 : 1);
  }
  return lines;
}

std::vector<Sample> read_sample_list(const Path& path) {
  std::vector<Sample> samples;
  int64_t number = 0;
  for (const std::string& line : read_lines(path)) {
    const std::string where = detail::text(path.string(), " line ", ++number);
    const std::vector<std::string> fields = fields_of(where, line);
    if (fields.empty()) continue;
    require(fields.size() == 3 || fields.size() == 4, where,
            "expected 'first second truth [scale]', got ", fields.size(),
            " field(s); quote paths with blanks, and start other text with #");
    const auto file = [&](int column) {
      return existing_file(where, path.parent_path(), fields[column]);
    };
    samples.push_back({fields[0], file(0), file(1), file(2)});
    if (fields.size() == 4) samples.back().scale = scale_from(where, fields[3]);
  }
  require(!samples.empty(), path.string(), "lists no samples");
  return samples;
}

}  // namespace vt
