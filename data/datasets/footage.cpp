#include <climits>
#include <map>
#include <set>

#include <vistape/data/dataset.h>

namespace vt {
namespace {

namespace fs = std::filesystem;

// Sorts as the name would if its numbers all had one length: frame9 comes before frame010.
std::string natural_key(const Path& file) {
  const std::string name = file.stem().string();
  std::string key;
  for (size_t at = 0; at < name.size();) {
    const size_t digits = std::min(name.find_first_not_of("0123456789", at), name.size()) - at;
    if (digits > 0) key.append(NAME_MAX - digits, '0');
    key += name.substr(at, std::max<size_t>(digits, 1));
    at += std::max<size_t>(digits, 1);
  }
  return key;
}

using FramesInOrder = std::map<std::string, Path>;

FramesInOrder frames_in(const Path& folder) {
  require(fs::is_directory(folder), folder.string(), "is not a folder, though the other input is");
  FramesInOrder frames;
  std::vector<std::string> others;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const Path& file = entry.path();
    if (entry.is_directory() || file.filename().string().starts_with('.')) continue;
    if (!detail::is_named_as_image(file)) {
      others.push_back(file.string());
      continue;
    }
    const auto [place, is_new] = frames.emplace(natural_key(file), file);
    require(is_new, folder.string(), place->second.filename().string(), " and ",
            file.filename().string(), " are the same frame; keep one, or give a list");
  }
  detail::warn_left_out(folder, others, "file(s) not named as PNG, JPEG, PGM, PPM or PFM");
  require(!frames.empty(), folder.string(), "holds no images");
  return frames;
}

std::vector<Sample> consecutive(const Path& folder) {
  const FramesInOrder frames = frames_in(folder);
  require(frames.size() > 1, folder.string(), "holds one image, and flow needs two");
  std::vector<Sample> pairs;
  for (auto frame = frames.begin(); std::next(frame) != frames.end(); ++frame)
    pairs.push_back({"", frame->second, std::next(frame)->second});
  return pairs;
}

// By name where names agree, so that a frame missing from one folder cannot shift all later pairs.
std::vector<Sample> paired_by_name(const Path& first, const Path& second) {
  const FramesInOrder firsts = frames_in(first), seconds = frames_in(second);
  std::vector<Sample> pairs;
  std::vector<std::string> lone;
  for (const auto& [key, file] : firsts)
    seconds.contains(key) ? pairs.push_back({"", file, seconds.at(key)})
                          : lone.push_back(file.string());
  for (const auto& [key, file] : seconds)
    if (!firsts.contains(key)) lone.push_back(file.string());
  if (!pairs.empty()) {
    detail::warn_left_out("footage", lone, "image(s) whose name the other folder lacks");
    return pairs;
  }
  require(firsts.size() == seconds.size(), "footage", "the folders share no names, and hold ",
          firsts.size(), " and ", seconds.size(), " images; give a list of the pairs");
  for (auto a = firsts.begin(), b = seconds.begin(); a != firsts.end(); ++a, ++b)
    pairs.push_back({"", a->second, b->second});
  return pairs;
}

void name_all(std::vector<Sample>& pairs) {
  const auto place_of = [](const Sample& pair) {
    return fs::absolute(pair.first).lexically_normal();
  };
  Path shared = place_of(pairs[0]).parent_path();
  for (const Sample& pair : pairs)
    while (*place_of(pair).lexically_relative(shared).begin() == "..")
      shared = shared.parent_path();
  std::set<std::string> names;
  for (Sample& pair : pairs) {
    pair.name = place_of(pair).lexically_relative(shared).replace_extension().string();
    require(names.insert(pair.name).second, pair.first.string(),
            "a result is named after its first image, and two pairs would both be ", pair.name);
  }
}

}  // namespace

Dataset open_footage(const std::vector<Path>& sources, Task task) {
  require(task != Task::classes, "footage", "is for flow and stereo");
  require(sources.size() == 1 || sources.size() == 2, "footage",
          "takes a folder, two folders or a list, got ", sources.size(), " inputs");
  for (const Path& source : sources)
    require(fs::exists(source), source.string(), "there is no such file or folder");
  const bool has_folder = fs::is_directory(sources.front()) || fs::is_directory(sources.back());
  require(!has_folder || sources.size() == 2 || task == Task::flow, "footage",
          "stereo needs two folders, of the left and the right images");
  std::vector<Sample> pairs;
  if (has_folder)
    pairs = sources.size() == 1 ? consecutive(sources[0]) : paired_by_name(sources[0], sources[1]);
  else if (sources.size() == 1)
    pairs = detail::read_list(sources[0], false);
  else
    pairs = {{"", sources[0], sources[1]}};
  name_all(pairs);
  return {task, "footage", pairs};
}

}  // namespace vt
