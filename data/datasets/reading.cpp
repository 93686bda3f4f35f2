#include <vistape/data/datasets/progress_line.h>
#include <vistape/data/datasets/stored_sample.h>
#include <vistape/data/image.h>
#include <vistape/data/loading/frame.h>
#include <vistape/data/loading/workers.h>
#include <vistape/ops/layout.h>

namespace vt {
namespace {

using namespace detail;

void require_size_of(const Raster& image, const Path& path, const Raster& map) {
  require(map.rows == image.rows && map.columns == image.columns, path.string(), "is ", map.columns,
          "x", map.rows, " but its images are ", image.columns, "x", image.rows);
}

// In floats, with the images on `device`. The parts that the sample lacks are undefined.
Batch as_batch(const StoredSample& sample, Task task, Device device) {
  const auto image = [&](const Raster& stored) {
    return unsqueeze(stored.decoded(Meaning::colours, device), 0);
  };
  if (task == Task::classes)
    return {image(sample.first), {}, full({1}, sample.label, {.dtype = DType::i64})};
  Batch batch{image(sample.first), image(sample.second), {}};
  if (sample.truth.rows == 0) return batch;
  const Meaning meaning = task == Task::flow ? Meaning::flow : Meaning::disparity;
  batch.truth = reshape(sample.truth.decoded(meaning, {}, sample.invalid),
                        truth_shape(task, batch.first.shape()));
  return batch;
}

// Calls use(i, the future of read(i)) in order while it returns true, and returns how far it came.
// Threads read a little ahead.
template <class Read, class Use>
int64_t read_ahead(int64_t count, const std::string& what, const Read& read, const Use& use) {
  std::deque<std::future<decltype(read(0))>> coming;
  Workers workers(count);
  ProgressLine progress(what, count);
  for (int64_t used = 0, started = 0; used < count; coming.pop_front()) {
    progress.show(used);
    while (started < count && std::ssize(coming) < 2 * workers.count())
      coming.push_back(workers.submit([&read, i = started++] { return read(i); }));
    if (!use(used++, coming.front())) return used;
  }
  return count;
}

}  // namespace

StoredSample detail::read_stored(const Dataset& dataset, int64_t index) {
  require(index >= 0 && index < dataset.size(), "Dataset", "there is no sample ", index, " among ",
          dataset.size());
  const Sample& sample = dataset.samples[index];
  if (dataset.pixels.defined()) {
    Raster grey =
        Raster::copy_of(permute(slice(dataset.pixels, 0, sample.row, sample.row + 1), {1, 2, 0}));
    grey.unit = 255;
    return {.first = grey, .label = sample.label};
  }
  StoredSample stored{.first = read_raster(sample.first), .label = sample.label};
  if (dataset.task == Task::classes) return stored;
  const Raster &a = stored.first, &b = stored.second = read_raster(sample.second);
  require(a.rows == b.rows && a.columns == b.columns, "images", "both must have one size, but ",
          sample.first.string(), " is ", a.columns, "x", a.rows, " and ", sample.second.string(),
          " is ", b.columns, "x", b.rows);
  if (a.bytes > 1 && b.bytes > 1) {
    Tensor first = a.decoded(Meaning::colours), second = b.decoded(Meaning::colours);
    if (spread_levels(first, second)) {
      stored.first = Raster::copy_of(permute(first, {1, 2, 0}));
      stored.second = Raster::copy_of(permute(second, {1, 2, 0}));
    }
  }
  if (sample.truth.empty()) return stored;
  stored.truth = dataset.task == Task::flow ? read_stored_flow(sample.truth)
                 : sample.layout.starts_with("Sintel")
                     ? Raster::copy_of(permute(
                           read_raster(sample.truth).decoded(Meaning::sintel_disparity), {1, 2, 0}))
                     : read_stored_disparity(sample.truth, sample.scale);
  require_size_of(stored.first, sample.truth, stored.truth);
  if (sample.invalid.empty()) return stored;
  stored.invalid = read_raster(sample.invalid);
  require_size_of(stored.first, sample.invalid, stored.invalid);
  return stored;
}

Batch read_pair(const Path& first, const Path& second, Device device) {
  const Dataset pair{Task::flow, "", std::vector<Sample>(1, {"", first, second})};
  return as_batch(read_stored(pair, 0), pair.task, device);
}

Batch Dataset::read(int64_t index) const {
  Batch batch = as_batch(read_stored(*this, index), task, {});
  if (!batch.truth.defined()) batch.truth = full(truth_shape(task, batch.first.shape()), NAN);
  return batch;
}

int64_t Dataset::for_each_batch(const ReadOptions& options,
                                const std::function<bool(const Batch&, const Sample&)>& use) const {
  require(options.batch > 0, "for_each_batch", "batch must be positive, got ", options.batch);
  const auto read = [&](int64_t index) {
    StoredSample sample = read_stored(*this, index);
    if (task == Task::classes && options.framing.height != 0)
      sample.first = framed_raster(sample.first, options.framing);
    return sample;
  };
  std::vector<Tensor> images, labels;
  const auto take = [&](int64_t i, std::future<StoredSample>& coming) {
    std::optional<StoredSample> sample;
    try {
      sample = coming.get();
    } catch (const Error& error) {
      if (!options.on_damage) throw;
      options.on_damage(samples[i], error);
    }
    if (sample) {
      const Batch one = as_batch(*sample, task, options.device);
      if (task != Task::classes) return use(one, samples[i]);
      images.push_back(one.first);
      labels.push_back(one.truth);
    }
    if (images.empty() || (std::ssize(images) < options.batch && i + 1 < size())) return true;
    return use({concat(std::exchange(images, {}), 0), {}, concat(std::exchange(labels, {}), 0)},
               samples[i]);
  };
  return read_ahead(size(), "samples read", read, take);
}

Shape Dataset::largest_crop() const {
  if (pixels.defined()) return pixels.shape().sub(1);
  const int64_t count = task == Task::classes ? std::min<int64_t>(size(), 64) : size();
  const auto measure = [&](int64_t i) {
    return read_image_size(samples[i * size() / count].first);
  };
  int64_t height = INT64_MAX, width = INT64_MAX, side = 0;
  read_ahead(count, "images measured", measure, [&](int64_t, std::future<Shape>& coming) {
    try {
      const Shape image = coming.get();
      height = std::min(height, image[0]);
      width = std::min(width, image[1]);
      side = std::max(side, std::min(image[0], image[1]));
    } catch (const Error&) {
      // Whoever reads it will say what is wrong with it.
    }
    return true;
  });
  return side == 0 ? Shape() : task == Task::classes ? Shape{side, side} : Shape{height, width};
}

}  // namespace vt
