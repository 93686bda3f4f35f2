// Orders and pairs frames by the numbers and times in their names.
#include <cctype>
#include <cmath>
#include <map>
#include <numeric>

#include <vistape/data/dataset.h>

namespace vt::detail {
namespace {

// A name's letters in lower case, with each number as one piece: frame9 comes before frame010.
using Pieces = std::vector<std::pair<uint8_t, long double>>;
using Frames = std::map<Pieces, Path>;
constexpr uint8_t kNumber = '0';

struct FrameName {
  Pieces pieces;
  /// The last number that has a point, and its digits after that.
  long double time = 0;
  std::string fraction;

  /// With `places`, what follows a point is a count that lacks its leading zeros.
  FrameName(const Path& file, size_t places) {
    const std::string name = file.stem().string();
    const auto digits = [&](size_t at) {
      return name.substr(at, name.find_first_not_of("0123456789", at) - at);
    };
    const auto decimals = [&](size_t at) { return name[at] == '.' ? digits(at + 1) : ""; };
    for (size_t at = 0; at < name.size();) {
      const std::string whole = digits(at);
      whole.empty() ? pieces.emplace_back(std::tolower(static_cast<uint8_t>(name[at++])), 0)
                    : pieces.emplace_back(kNumber, std::strtold(whole.c_str(), nullptr));
      const std::string rest = whole.empty() ? "" : decimals(at += whole.size());
      if (rest.empty() || !decimals(at + 1 + rest.size()).empty()) continue;
      time = pieces.back().second +=
          std::strtold(rest.c_str(), nullptr) / std::pow(10.0L, std::max(places, rest.size()));
      at += 1 + (fraction = rest).size();
    }
  }
};

Frames in_order(const std::vector<Path>& files, size_t places) {
  Frames frames;
  for (const Path& file : files) {
    const auto [place, is_new] = frames.emplace(FrameName(file, places).pieces, file);
    require(is_new, file.string(), "is the same frame as ", place->second.filename().string(),
            "; keep one, or give a list");
  }
  return frames;
}

// From one time to the next, shortest first.
std::vector<long double> steps_between(std::vector<long double> times) {
  std::sort(times.begin(), times.end());
  std::adjacent_difference(times.begin(), times.end(), times.begin());
  std::sort(times.begin() + 1, times.end());
  return {times.begin() + 1, times.end()};
}

// 0 if 12.5 is a time that follows 12.25. If it is a count that comes before, the digits of the
// longest count. Both folders must be read alike.
size_t places_in(const std::vector<Path>& firsts, const std::vector<Path>& seconds) {
  size_t places = 0;
  bool zero_leads = false, zero_trails = false;
  for (const std::vector<Path>* files : {&firsts, &seconds}) {
    for (const Path& file : *files) {
      const std::string fraction = FrameName(file, 0).fraction;
      places = std::max(places, fraction.size());
      zero_leads |= fraction.size() > 1 && fraction.front() == '0';
      zero_trails |= fraction.size() > 1 && fraction.back() == '0';
    }
  }
  const bool may_be_nanoseconds = places == 9;
  if (zero_leads || places < 2) return 0;
  if (zero_trails && !may_be_nanoseconds) return places;
  const auto unevenness = [&](size_t reading) {
    std::vector<long double> times;
    times.reserve(firsts.size());
    for (const Path& file : firsts) times.push_back(FrameName(file, reading).time);
    times = steps_between(times);
    return times.empty() || times.front() == 0 ? INFINITY : times.back() / times.front();
  };
  if (!may_be_nanoseconds && unevenness(0) <= 2 * unevenness(places)) return 0;
  for (const std::vector<Path>* files : {&firsts, &seconds}) {
    const Frames as_times = in_order(*files, 0), as_counts = in_order(*files, places);
    for (auto a = as_times.begin(), b = as_counts.begin(); a != as_times.end(); ++a, ++b)
      require(a->second == b->second, a->second.string(),
              "the order is ambiguous: ", b->second.filename().string(),
              " comes first if what follows the point lacks its ",
              "leading zeros; pad the names to ", places, " places, or give a list");
  }
  return places;
}

// Without what all names start and end with, such as left_ or _cam0.
Frames by_what_varies(const Frames& frames) {
  const Pieces& one = frames.begin()->first;
  int64_t head = std::ssize(one), tail = head;
  for (const auto& [name, file] : frames) {
    const auto alike = [&, most = std::min(std::ssize(name), std::ssize(one))](auto a, auto b) {
      return std::mismatch(a, a + most, b).first - a;
    };
    head = std::min(head, alike(name.begin(), one.begin()));
    tail = std::min(tail, alike(name.rbegin(), one.rbegin()));
  }
  Frames varying;
  for (const auto& [name, file] : frames)
    varying[{name.begin() + head, name.end() - std::min(tail, std::ssize(name) - head)}] = file;
  return varying;
}

// In a folder of 1_left, 1_right, 2_left..., a frame's neighbour is not its successor.
void require_one_series(const Frames& frames) {
  Frames numbered;
  Path twin, other;
  for (const auto& [name, file] : frames) {
    Pieces numbers = name;
    std::erase_if(numbers, [](const auto& piece) { return piece.first != kNumber; });
    const auto [place, is_new] = numbered.emplace(numbers, file);
    if (!is_new && !numbers.empty()) twin = file, other = place->second.filename();
  }
  require(twin.empty() || numbered.size() == 1, twin.string(), "has the numbers of ",
          other.string(), "; give each series of frames its own folder, or give a list");
}

std::vector<Sample> of_one_name(const Frames& firsts, const Frames& seconds) {
  std::vector<Sample> pairs;
  for (const auto& [name, file] : firsts)
    if (seconds.contains(name)) pairs.push_back({"", file, seconds.at(name)});
  return pairs;
}

// Frames that are each other's nearest, and within a third of the usual step.
std::vector<Sample> of_one_time(const Frames& firsts, const Frames& seconds) {
  long double reach = INFINITY;
  for (const Frames* frames : {&firsts, &seconds}) {
    std::vector<long double> times;
    for (const auto& [name, file] : *frames) {
      if (name.size() != 1 || name[0].first != kNumber) return {};
      times.push_back(name[0].second);
    }
    reach = std::min(reach, steps_between(times)[(times.size() - 2) / 2] / 3);
  }
  const auto apart = [](auto a, auto b) {
    return std::abs(a->first[0].second - b->first[0].second);
  };
  const auto nearest = [&](auto frame, const Frames& others) {
    const auto after = others.lower_bound(frame->first);
    const auto before = after == others.begin() ? after : std::prev(after);
    return after == others.end() || apart(frame, before) < apart(frame, after) ? before : after;
  };
  std::vector<Sample> pairs;
  for (auto a = firsts.begin(); a != firsts.end(); ++a)
    if (const auto b = nearest(a, seconds); apart(a, b) < reach && nearest(b, firsts) == a)
      pairs.push_back({"", a->second, b->second});
  return pairs;
}

}  // namespace

std::vector<Sample> pair_frames(const std::vector<Path>& firsts, const std::vector<Path>& seconds) {
  const size_t places = places_in(firsts, seconds);
  const Frames a = in_order(firsts, places), b = in_order(seconds, places);
  std::vector<Sample> pairs = of_one_name(a, b);
  if (b.empty()) {
    require_one_series(a);
    for (auto frame = a.begin(); std::next(frame) != a.end(); ++frame)
      pairs.push_back({"", frame->second, std::next(frame)->second});
    return pairs;
  }
  if (pairs.empty()) pairs = of_one_name(by_what_varies(a), by_what_varies(b));
  // A few time stamps may be equal by chance.
  if (2 * pairs.size() <= std::min(a.size(), b.size())) {
    const std::vector<Sample> timed = of_one_time(by_what_varies(a), by_what_varies(b));
    if (timed.size() > pairs.size()) pairs = timed;
  }
  require(!pairs.empty(), "footage", "the folders share no names, numbers or times, as in ",
          a.begin()->second.string(), " and ", b.begin()->second.string(),
          "; rename the frames, or give a list of the pairs");
  return pairs;
}

}  // namespace vt::detail
