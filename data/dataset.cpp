#include <cmath>
#include <numeric>
#include <set>

#include <vistape/data/dataset.h>
#include <vistape/data/field.h>
#include <vistape/data/image.h>
#include <vistape/ops/ops.h>
#include <vistape/tensor/random.h>

namespace vt {
namespace {

namespace fs = std::filesystem;
constexpr size_t kMostFiles = 4'000'000;

// Follows links, since data sets are often linked in, but never back into an enclosing folder.
void list_files(const Path& folder, std::set<Path> enclosing, std::vector<std::string>& files) {
  std::error_code problem;
  // A training run's pictures are not data.
  if (!enclosing.empty() && fs::exists(folder / "checkpoint.safetensors", problem)) return;
  if (!enclosing.insert(fs::canonical(folder, problem)).second) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, problem)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with('.') || name == "__MACOSX") continue;
    std::error_code ignored;
    entry.is_directory(ignored) ? list_files(entry.path(), enclosing, files)
                                : files.push_back(entry.path().string());
    require(files.size() <= kMostFiles, folder.string(),
            "holds more than the limit of 4 million files; name the data set's own folder");
  }
  if (problem) detail::warn(folder.string(), "cannot be read: " + problem.message());
}

Dataset part_of(const Dataset& whole, bool is_test) {
  Dataset part = whole;
  std::erase_if(part.samples, [&](const Sample& sample) { return sample.is_test != is_test; });
  return part.samples.empty() ? whole : part;
}

void require_size_of(const Tensor& images, const Path& path, const Tensor& map) {
  require(map.shape().sub(map.rank() - 2) == images.shape().sub(2), path.string(), "is ",
          map.size(-1), "x", map.size(-2), " but its images are ", images.size(3), "x",
          images.size(2));
}

}  // namespace

void detail::warn_left_out(const Path& folder, const std::vector<std::string>& files,
                           std::string_view what) {
  if (!files.empty())
    warn(folder.string(), text("left out ", files.size(), " ", what, ", such as ", files[0]));
}

std::vector<int64_t> detail::shuffled(int64_t count, uint64_t key, int64_t round) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  RandomStream random(static_cast<int64_t>(RandomStream::mix(key)), -1 - round);
  for (int64_t i = count - 1; i > 0; --i) std::swap(order[i], order[random.below(i + 1)]);
  return order;
}

Batch read_pair(const Path& first, const Path& second) {
  const Tensor a = read_image(first);
  const Tensor b = read_image(second);
  require(a.shape() == b.shape(), "images", "both must have one size, but ", first.string(), " is ",
          a.size(2), "x", a.size(1), " and ", second.string(), " is ", b.size(2), "x", b.size(1));
  return {unsqueeze(a, 0), unsqueeze(b, 0), {}};
}

Batch Dataset::read(int64_t index) const {
  require(index >= 0 && index < size(), "Dataset", "there is no sample ", index, " among ", size());
  const Sample& sample = samples[index];
  if (task == Task::classes) {
    const Tensor image =
        pixels.defined()
            ? expand(slice(pixels, 0, sample.row, sample.row + 1) / 255, pixels.shape().with(0, 3))
            : read_image(sample.first);
    return {
        unsqueeze(image, 0), {}, from_values<int64_t>({sample.label}, {1}, {.dtype = DType::i64})};
  }
  Batch batch = read_pair(sample.first, sample.second);
  Tensor truth =
      task == Task::flow ? read_flow(sample.truth) : read_disparity(sample.truth, sample.scale);
  require_size_of(batch.first, sample.truth, truth);
  if (!sample.invalid.empty()) {
    const Tensor invalid = max(read_image(sample.invalid), 0) > 0.5;
    require_size_of(batch.first, sample.invalid, invalid);
    truth = where(invalid, NAN, truth);
  }
  batch.truth = unsqueeze(truth, 0);
  return batch;
}

Dataset Dataset::training_part() const { return part_of(*this, false); }
Dataset Dataset::test_part() const { return part_of(*this, true); }

std::pair<Dataset, Dataset> Dataset::hold_out(int64_t count) const {
  std::vector<std::vector<int64_t>> groups;
  for (int64_t i = 0; i < size(); ++i) {
    if (i == 0 || task == Task::classes || samples[i].truth != samples[i - 1].truth)
      groups.emplace_back();
    groups.back().push_back(i);
  }
  std::pair<Dataset, Dataset> parts(*this, *this);
  auto& [rest, held] = parts;
  rest.samples.clear();
  held.samples.clear();
  for (const int64_t group : detail::shuffled(std::ssize(groups), 0, 0)) {
    Dataset& part = held.size() < count && !rest.samples.empty() ? held : rest;
    for (const int64_t i : groups[group]) part.samples.push_back(samples[i]);
  }
  return parts;
}

Dataset open_dataset(const Path& path, Task task) {
  std::error_code problem;
  require(fs::exists(path, problem), path.string(), "there is no such file or folder");
  if (!fs::is_directory(path, problem)) {
    require(task != Task::classes, path.string(),
            "list files hold image pairs; a classifier needs a folder:", detail::class_layouts());
    Dataset listed{task, "a list", read_sample_list(path)};
    for (const Sample& sample : listed.samples) {
      require(task == Task::stereo || !sample.scale, sample.truth.string(),
              "the list gives a scale, as for disparity, but the task is flow");
    }
    return listed;
  }
  const Path folder = (fs::absolute(path) / "").lexically_normal().parent_path();
  std::vector<std::string> files;
  list_files(folder, {}, files);
  std::sort(files.begin(), files.end());
  Dataset found = task == Task::classes ? detail::find_classes(files, folder)
                                        : detail::find_pairs(files, folder, task);
  require(!found.samples.empty(), path.string(), "holds no ", task,
          " data set. These layouts are looked for:",
          task == Task::classes ? detail::class_layouts() : detail::pair_layouts(task));
  return found;
}

}  // namespace vt
