// Data sets for classifiers: MNIST's four files, or a folder for each class.
#include <map>
#include <set>

#include <vistape/data/dataset.h>
#include <vistape/data/idx.h>
#include <vistape/ops/layout.h>

namespace vt::detail {
namespace {

// Some copies have a dot for the dash before "idx", and many hold the packed file too.
Path idx_file(const std::vector<std::string>& files, const std::string& stem) {
  Path found;
  for (const Path file : files) {
    const std::string name = file.filename().string();
    if (!name.starts_with(stem) || name.find("-ubyte") == std::string::npos) continue;
    if (found.empty()) found = file;
  }
  return found;
}

void name_idx_classes(Dataset& found) {
  // The two data sets have the same file names, but start with different labels.
  std::string first_labels;
  int64_t classes = 0;
  for (const Sample& sample : found.samples) {
    if (first_labels.size() < 8) first_labels += std::to_string(sample.label);
    classes = std::max(classes, sample.label + 1);
  }
  found.may_mirror = classes == 10 && (first_labels == "90030272" || first_labels == "92116146");
  found.layout = found.may_mirror ? "Fashion-MNIST" : "MNIST";
  if (found.may_mirror) {
    found.class_names = {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                         "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};
  }
  while (std::ssize(found.class_names) < classes)
    found.class_names.push_back(std::to_string(found.class_names.size()));
}

Dataset find_idx(const std::vector<std::string>& files) {
  Dataset found{Task::classes, "", {}};
  for (const std::string part : {"train", "t10k"}) {
    const Path images_file = idx_file(files, part + "-images");
    if (images_file.empty()) continue;
    const Path labels_file = idx_file(files, part + "-labels");
    require(!labels_file.empty(), images_file.string(), "has no ", part,
            "-labels-idx1-ubyte beside it");
    const Tensor images = read_idx(images_file);
    const Tensor labels = read_idx(labels_file);
    require(images.dtype() == DType::u8 && images.rank() == 3 && images.numel() > 0 &&
                labels.dtype() == DType::u8 && labels.shape() == Shape(images.size(0)),
            images_file.string(), "needs bytes [N, H, W] and as many labels, got ", images.dtype(),
            images.shape(), " and ", labels.dtype(), labels.shape());
    found.pixels = found.pixels.defined() ? concat({found.pixels, images}, 0) : images;
    int64_t index = 0;
    for (const int64_t label : labels.to_vector<int64_t>()) {
      found.samples.push_back({.name = text(part, "/", index++),
                               .label = label,
                               .row = found.size(),
                               .is_test = part == "t10k"});
    }
  }
  name_idx_classes(found);
  return found;
}

Dataset find_class_folders(const std::vector<std::string>& files, const Path& folder) {
  const std::set<std::string> formats = {".png", ".jpg", ".jpeg", ".pgm", ".ppm", ".pnm", ".pfm"};
  const std::set<std::string> splits = {"train",      "training", "val",    "valid",
                                        "validation", "test",     "testing"};
  std::map<std::string, std::vector<Sample>> by_class;
  std::set<std::string> splits_seen;
  for (const Path file : files) {
    const Path name = file.lexically_relative(folder);
    const std::vector<std::string> steps(name.begin(), name.end());
    const bool is_split = splits.contains(steps[0]);
    if (steps.size() < (is_split ? 3U : 2U) || !formats.contains(extension_of(file))) continue;
    if (is_split) splits_seen.insert(steps[0].substr(0, 3));
    by_class[steps[is_split ? 1 : 0]].push_back(
        {.name = name.string(),
         .first = file,
         .is_test = is_split && !steps[0].starts_with("train")});
  }
  Dataset found{Task::classes, "a folder per class", {}};
  for (auto& [name, samples] : by_class) {
    for (Sample& sample : samples) {
      // With both, the test folder alone is scored.
      if (sample.is_test && sample.name.starts_with("val") && splits_seen.contains("tes")) continue;
      sample.label = std::ssize(found.class_names);
      found.samples.push_back(sample);
    }
    found.class_names.push_back(name);
  }
  if (by_class.size() < 2) found.samples.clear();
  return found;
}

}  // namespace

Dataset find_classes(const std::vector<std::string>& files, const Path& folder) {
  Dataset found = find_idx(files);
  if (found.samples.empty()) found = find_class_folders(files, folder);
  return found;
}

std::string class_layouts() {
  return "\n  MNIST, Fashion-MNIST  train-images-idx3-ubyte, train-labels-idx1-ubyte and t10k-*, "
         "gzipped or not"
         "\n  A folder per class    CLASS/*.png, .jpg, .pgm or .ppm for two classes or more"
         "\n  The same, split       train/CLASS/*, and test/CLASS/* or val/CLASS/*";
}

}  // namespace vt::detail
