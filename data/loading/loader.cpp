#include <utility>

#include <vistape/data/loader.h>
#include <vistape/data/loading/stage.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/layout.h>

namespace vt {
namespace {

// Keeps samples until it is full, and evicts none: when every epoch is shuffled afresh, no sample
// is likelier to come soon than another. Any thread may call it.
class SampleCache {
 public:
  SampleCache(int64_t samples, std::optional<double> most_gb, Device device)
      : entries_(samples), is_shared_(!most_gb) {
    const int64_t processes = Ranks::newest() != nullptr ? Ranks::newest()->local_count() : 1;
    // A model on the CPU needs the same memory.
    const auto parts = static_cast<double>((device.is_cuda() ? 2 : 4) * processes);
    most_bytes_ = most_gb ? *most_gb * 1e9 : detail::usable_memory() / parts;
  }
  ~SampleCache() { in_all_caches_ -= bytes_; }

  // Null if it is not there.
  detail::SharedSample find(int64_t index) const {
    const std::lock_guard lock(mutex_);
    return entries_[index];
  }

  void offer(int64_t index, const detail::SharedSample& sample) {
    int64_t bytes = sizeof(*sample);
    for (const detail::Raster* part : sample->parts()) bytes += part->size_in_bytes();
    const std::lock_guard lock(mutex_);
    if (entries_[index]) return;
    if (static_cast<double>((is_shared_ ? in_all_caches_.load() : bytes_) + bytes) > most_bytes_) {
      is_full_ = true;
      return;
    }
    entries_[index] = sample;
    ++samples_;
    bytes_ += bytes;
    in_all_caches_ += bytes;
  }

  LoaderStats stats() const {
    const std::lock_guard lock(mutex_);
    return {0, samples_, static_cast<double>(bytes_) / 1e9, is_full_};
  }

 private:
  static inline std::atomic<int64_t> in_all_caches_ = 0;
  mutable std::mutex mutex_;
  std::vector<detail::SharedSample> entries_;
  double most_bytes_;
  bool is_shared_;  // What the process's other caches hold counts against the limit too.
  bool is_full_ = false;
  int64_t samples_ = 0, bytes_ = 0;
};

}  // namespace

class Loader::Pipeline {
 public:
  Pipeline(Dataset dataset, Device device, const LoaderOptions& options)
      : dataset_(std::move(dataset)),
        options_(options),
        count_(options.share.size_in(options.batch)),
        first_(options.share.first_in(options.batch)),
        is_reported_(dataset_.size()),
        cache_(dataset_.size(), options.cache_gb, device) {
    detail::Cropping cropping{dataset_.task, options.augment, options.height, options.width};
    cropping.options.mirror = options.augment.mirror && dataset_.may_mirror;
    // Enough that every thread has work while one batch is being used and another is finished.
    steps_.assign(3 + ceil_div(2 * workers_.count(), count_), kNoStep);
    while (stages_.size() < steps_.size()) stages_.emplace_back(cropping, count_, device);
  }

  ~Pipeline() {
    for (detail::Stage& stage : stages_) stage.cancel();
  }

  void load(int64_t step, const Batch& batch) {
    const int64_t count = std::ssize(stages_);
    // The previous step's stage is left alone, so that the device has work queued while we wait.
    for (int64_t ahead = step; ahead < step + count - 1; ++ahead) {
      if (std::exchange(steps_[ahead % count], ahead) == ahead) continue;
      RandomStream keys(static_cast<int64_t>(RandomStream::mix(options_.seed)), ahead);
      stages_[ahead % count].start(
          workers_,
          [this, picked = samples_of(ahead)](int64_t place) { return fetch(picked[place]); },
          static_cast<int64_t>(keys.bits()), first_);
    }
    steps_[step % count] = kNoStep;
    stages_[step % count].finish(batch);
  }

  LoaderStats stats() const {
    LoaderStats stats = cache_.stats();
    for (const detail::Stage& stage : stages_) stats.seconds_waited += stage.seconds_waited();
    return stats;
  }

 private:
  static constexpr int64_t kNoStep = -1;

  std::vector<int64_t> samples_of(int64_t step) {
    std::vector<int64_t> picked;
    for (int64_t place = step * options_.batch + first_; std::ssize(picked) < count_; ++place) {
      if (const int64_t epoch = place / dataset_.size(); std::exchange(epoch_, epoch) != epoch)
        order_ = detail::shuffled(dataset_.size(), options_.seed, epoch);
      picked.push_back(order_[place % dataset_.size()]);
    }
    return picked;
  }

  detail::SharedSample decode(int64_t index) {
    auto sample = std::make_shared<detail::StoredSample>(detail::read_stored(dataset_, index));
    // A camera's photograph, kept whole, would take hundreds of times the memory of its frame.
    constexpr int64_t kLargestShrink = 4;
    if (dataset_.task == Task::classes && sample->first.rows > kLargestShrink * options_.height &&
        sample->first.columns > kLargestShrink * options_.width)
      sample->first = detail::framed_raster(sample->first, {options_.height, options_.width});
    cache_.offer(index, sample);
    return sample;
  }

  detail::SharedSample fetch(int64_t index) {
    constexpr int kMostTries = 10;
    for (int tries = 1;; ++tries, index = (index + 1) % dataset_.size()) {
      try {
        const detail::SharedSample kept = cache_.find(index);
        return kept ? kept : decode(index);
      } catch (const Error& error) {
        if (!options_.skip_unreadable || tries == kMostTries) throw;
        if (!is_reported_[index].exchange(true)) print_warning("left out a sample", error.what());
      }
    }
  }

  Dataset dataset_;
  LoaderOptions options_;
  int64_t count_, first_;  // Its share of a batch.
  int64_t epoch_ = -1;
  std::vector<int64_t> order_;
  std::vector<std::atomic<bool>> is_reported_;
  SampleCache cache_;
  std::vector<int64_t> steps_;  // Of each stage.
  std::deque<detail::Stage> stages_;
  detail::Workers workers_;  // Last, so that its threads end before the rest does.
};

Loader::Loader(Dataset dataset, Device device, const LoaderOptions& options) {
  require(dataset.size() > 0, "Loader", "the data set has no samples");
  require_option("Loader", "batch", options.batch, 1);
  require_option("Loader", "height", options.height, 1);
  require_option("Loader", "width", options.width, 1);
  require(options.cache_gb.value_or(0) >= 0, "Loader", "cache_gb must not be negative, got ",
          options.cache_gb.value_or(0));
  const bool is_pair = dataset.task != Task::classes;
  const Shape images = {options.share.size_in(options.batch), 3, options.height, options.width};
  batch_ = {zeros(images, {device}), is_pair ? zeros(images, {device}) : Tensor(),
            zeros(detail::truth_shape(dataset.task, images),
                  {device, is_pair ? DType::f32 : DType::i64})};
  if (dataset.pixels.defined()) dataset.pixels = to(dataset.pixels, Device::cpu());
  pipeline_ = std::make_unique<Pipeline>(std::move(dataset), device, options);
}

Loader::~Loader() = default;

const Batch& Loader::load(int64_t step) {
  detail::note_host_work("Loader", "load a batch; load it before the step");
  require(step >= 0, "Loader", "the step must not be negative, got ", step);
  pipeline_->load(step, batch_);
  return batch_;
}

LoaderStats Loader::stats() const { return pipeline_->stats(); }

}  // namespace vt
