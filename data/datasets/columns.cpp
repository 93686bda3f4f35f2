#include <algorithm>

#include <vistape/data/datasets/columns.h>
#include <vistape/tensor/error.h>

namespace vt::detail {
namespace {

constexpr std::string_view kSeparators[] = {"\t", ";", ",", " \t"};
constexpr std::string_view kBlanks = " \t", kAnySeparator = " \t,;";
constexpr auto kNowhere = std::string_view::npos;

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
  // A stray quote must not swallow the rows up to the next one.
  require(field.find('\n') == kNowhere || line.find_first_not_of(kAnySeparator) != 0, where,
          "a quote is not closed");
  return field;
}

// Among the first `cells`, an empty one counts and # is data. After them, # starts a comment if it
// stands apart or blanks separate.
std::vector<std::string> split_at(const std::string& where, std::string_view line,
                                  std::string_view separators, size_t cells = 0) {
  std::vector<std::string> fields;
  const std::string skipped = cells > 0 && separators.size() == 1 ? " " : text(separators, kBlanks);
  for (size_t start = 0; (start = line.find_first_not_of(skipped)) != kNowhere;) {
    line.remove_prefix(start);
    const bool is_mark =
        line == "#" || line.starts_with("# ") || (line[0] == '#' && separators == kSeparators[3]);
    if (is_mark && fields.size() >= std::max<size_t>(cells, 1)) break;
    if (line[0] == '"' || (line[0] == '\'' && line.find('\'', 1) != kNowhere)) {
      fields.push_back(take_quoted(where, line));
    } else {
      const size_t comment = fields.size() + 1 < cells ? kNowhere : line.find(" # ");
      const std::string_view field =
          line.substr(0, std::min(line.find_first_of(separators), comment));
      fields.emplace_back(field.substr(0, field.find_last_not_of(kBlanks) + 1));
      line.remove_prefix(field.size());
    }
    const size_t next = line.find_first_not_of(' ');
    if (next != kNowhere && line[next] == separators[0]) line.remove_prefix(next + 1);
  }
  return fields;
}

std::vector<std::string> as_pair(const std::string& where, std::string_view line) {
  std::vector<std::string> loosest = split_at(where, line, kAnySeparator);
  for (const std::string_view separators : kSeparators) {
    std::vector<std::string> fields = split_at(where, line, separators);
    if (loosest.size() > 2 && fields.size() == 2) return fields;
  }
  return loosest;
}

// 0 to 3 for first, second, truth and scale; else -1. `least_digit` numbers the first image.
int role_of(const std::string& name, char least_digit) {
  constexpr std::pair<std::string_view, int> kWords[] = {
      {"scale", 3}, {"factor", 3}, {"truth", 2}, {"disp", 2},  {"flow", 2},
      {"gt", 2},    {"left", 0},   {"first", 0}, {"right", 1}, {"second", 1}};
  for (const auto& [word, role] : kWords)
    if (name.find(word) != kNowhere) return role;
  const bool is_image = name.starts_with("im") || name.starts_with("frame");
  return is_image && (name.back() == least_digit || name.back() == least_digit + 1)
             ? name.back() - least_digit
             : -1;
}

}  // namespace

Path listed_path(const Path& folder, std::string name) {
  if (!is_file(folder / name)) std::replace(name.begin(), name.end(), '\\', '/');
  return folder / name;
}

bool ends_inside_quotes(std::string_view line) {
  bool is_inside = false, may_open = true;
  for (const char letter : line) {
    const bool counts = letter == '"' && (is_inside || may_open);
    is_inside = is_inside != counts;
    if (letter != ' ') may_open = counts || kAnySeparator.find(letter) != kNowhere;
  }
  return is_inside;
}

bool Columns::is_row_without_leading_path(std::string_view line) const {
  return line.find_first_of(separators_) != kNowhere && places_[0][0] > 0 && places_[1][0] > 0 &&
         places_[2][0] > 0;
}

void Columns::take_heading(const std::string& where, std::string_view line) {
  for (const std::string_view separators : kSeparators) {
    const std::vector<std::string> names =
        split_at(where, line, separators, separators.size() == 1 ? SIZE_MAX : 1);
    for (const char least_digit : {'0', '1'}) {
      decltype(places_) places;
      for (size_t i = 0; i < names.size(); ++i)
        if (const int role = role_of(lower_case(names[i]), least_digit); role >= 0)
          places[role].push_back(i);
      if (places[0].size() != 1 || places[1].size() != 1) continue;
      is_second_first_ = places[1][0] < places[0][0];
      if (places[2].empty()) continue;
      require(places[2].size() == 1 && places[3].size() <= 1, where,
              "several columns are named like the truth or its scale; keep one of each");
      // A scale may follow such a header without being named in it.
      if (names.size() == 3 && places[0][0] == 0 && places[1][0] == 1) return;
      separators_ = separators;
      cells_ = names.size();
      places_ = places;
      return;
    }
  }
}

bool Columns::take_bare_pair(const std::string& where, std::string_view line, const Path& folder) {
  // Paths with blanks can look like more fields, and only the files tell.
  const auto exists = [&](const std::string& name) { return is_file(listed_path(folder, name)); };
  const std::vector<std::string> fields = as_pair(where, line);
  has_truth_ = fields.size() != 2 || (split_at(where, line, kAnySeparator).size() != 2 &&
                                      !(exists(fields[0]) && exists(fields[1])));
  return !has_truth_;
}

std::vector<std::string> Columns::fields_of(const std::string& where, std::string_view line) const {
  if (!has_truth()) {
    std::vector<std::string> fields = as_pair(where, line);
    if (is_second_first_) std::reverse(fields.begin(), fields.end());
    return fields;
  }
  if (!separators_.empty()) {
    const std::vector<std::string> cells = split_at(where, line, separators_, cells_);
    std::vector<std::string> fields;
    for (const std::vector<size_t>& place : places_)
      if (!place.empty() && place[0] < cells.size() && !cells[place[0]].empty())
        fields.push_back(cells[place[0]]);
    if (fields.size() >= 3) return fields;
  }
  // A line with a separator of its own may have blanks inside its paths, so those are tried first.
  for (const std::string_view separators : kSeparators) {
    std::vector<std::string> fields = split_at(where, line, separators);
    if (fields.size() == 3 || fields.size() == 4) return fields;
  }
  return split_at(where, line, kAnySeparator);
}

}  // namespace vt::detail
