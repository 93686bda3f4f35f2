#pragma once

#include <atomic>

#include <vistape/data/augment.h>
#include <vistape/data/dataset.h>

namespace vt {

struct LoaderOptions {
  int64_t batch = 8;
  /// Pairs are cropped to this size, and a classifier's images are framed to it.
  int64_t height = 64;
  int64_t width = 64;
  uint64_t seed = 0;
  AugmentOptions augment = {};
  /// Warn about a sample that cannot be read and take the next one, unless ten in a row fail.
  bool skip_unreadable = false;
};

/// Shuffled, augmented batches. Each depends only on the seed and its step's number, so a resumed
/// run gets the same ones. Threads read the next steps' files ahead, into pinned memory for a GPU;
/// images that are all in memory are kept and augmented on the device.
class Loader {
 public:
  Loader(Dataset dataset, Device device, const LoaderOptions& options = {});
  ~Loader();
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  /// Fills batch() with this step's samples. Throws if one of their files cannot be read.
  const Batch& load(int64_t step);
  /// Always the same tensors, as a CapturedStep needs.
  const Batch& batch() const { return batch_; }

 private:
  struct Stage;
  std::vector<int64_t> samples_of(int64_t step);
  Batch read(int64_t index);
  void start(Stage& stage, int64_t step);
  Batch from_device(int64_t step);

  Dataset dataset_;
  LoaderOptions options_;
  Batch batch_;
  Tensor pixels_;
  int64_t epoch_ = -1;
  std::vector<int64_t> order_;
  std::vector<std::atomic<bool>> is_reported_;
  std::vector<Stage> stages_;  // Last, so that its threads end before the rest does.
};

}  // namespace vt
