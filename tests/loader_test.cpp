#include <malloc.h>

#include <set>

#include "support.h"

TEST_SUITE_BEGIN("loader");

namespace {

// Each image is as bright as its label says.
Dataset numbered_images(const Scratch& root, int64_t count) {
  const Tensor labels = arange(count, {.dtype = DType::u8});
  write_idx(root / "raw/train-images-idx3-ubyte.gz",
            expand(reshape(labels, {count, 1, 1}), {count, 5, 5}));
  write_idx(root / "raw/train-labels.idx1-ubyte", labels);
  return open_dataset(root / "", Task::classes);
}

// A smooth picture, and a copy that is moved by an affine field, known at a tenth of the pixels.
Batch moving_picture(Task task) {
  const Tensor x = expand(arange(120), {1, 1, 90, 120});
  const Tensor y = expand(reshape(arange(90), {90, 1}), x.shape());
  const auto picture = [](const Tensor& at_x, const Tensor& at_y) {
    return 0.5 + 0.4 * concat({sin(at_x / 9), cos(at_y / 7), sin((at_x + at_y) / 11)}, 1);
  };
  const Tensor u = -3 - 0.02 * x - 0.01 * y;
  const Tensor v = (task == Task::flow ? 1 : 0) * (2 + 0.03 * x);
  const Tensor is_known = rand(x.shape()) < 0.1;
  const Tensor truth = task == Task::flow ? where(is_known, concat({u, v}, 1), NAN)
                                          : squeeze(where(is_known, -u, NAN), 1);
  return {picture(x + u, y + v), picture(x, y), truth};
}

// In floats, so that it reads back exactly.
Dataset stored_pair(const Scratch& root, Task task, const Batch& pair) {
  const Sample sample{"", root / "a.npy", root / "b.npy", root / "t.npy"};
  write_image(sample.first, squeeze(pair.first, 0));
  write_image(sample.second, squeeze(pair.second, 0));
  task == Task::flow ? write_flow(sample.truth, squeeze(pair.truth, 0))
                     : write_disparity(sample.truth, squeeze(pair.truth, 0));
  return {task, "", {sample}};
}

// One pair for each way of storing it, each of its own size. Their truth is sparse.
Dataset stored_pairs(const Scratch& root, Task task) {
  Dataset dataset{task, "", {}};
  const std::vector<std::array<std::string, 2>> formats = {
      {".png", ".png"},
      {".ppm", ".pfm"},
      {".npy", ".npy"},
      {".png", task == Task::flow ? ".flo" : ".pgm"}};
  for (const auto& [image, truth] : formats) {
    const int64_t i = dataset.size();
    const Batch whole = moving_picture(task);
    const auto cut = [&](const Tensor& x) {
      return squeeze(slice(slice(x, -2, 0, 90 - 7 * i), -1, 0, 120 - 11 * i), 0);
    };
    const Sample sample{"", root / text(i, "a", image), root / text(i, "b", image),
                        root / text(i, "t", truth)};
    write_image(sample.first, cut(whole.first), {i == 3 ? 16 : 8});
    write_image(sample.second, cut(whole.second));
    task == Task::flow ? write_flow(sample.truth, cut(whole.truth))
                       : write_disparity(sample.truth, cut(whole.truth));
    dataset.samples.push_back(sample);
    if (truth == ".pgm") dataset.samples.back().scale = 256;
  }
  return dataset;
}

Dataset photographs(const Scratch& root) {
  int count = 0;
  for (const Shape& shape : {Shape{3, 30, 50}, {1, 41, 23}, {3, 9, 7}, {3, 90, 130}, {3, 16, 20}})
    write_image(root / text("c/", count++, "/a.png"), rand(shape));
  return open_dataset(root / "c", Task::classes);
}

Tensor warping_error(Task task, const Batch& batch) {
  const Tensor flow = task == Task::flow ? batch.truth : stack({-batch.truth, 0 * batch.truth}, 1);
  return slice(slice(abs(warp(batch.second, flow) - batch.first), 2, 12, -12), 3, 12, -12);
}

int64_t bytes_on_heap() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

}  // namespace

TEST_CASE("an epoch holds each sample once, and a batch depends only on seed and step") {
  const Scratch root;
  const Dataset dataset = numbered_images(root, 12);
  CHECK((dataset.layout == "MNIST" && !dataset.may_mirror));
  for (const Device device : devices()) {
    for (const int64_t side : {5, 7}) {
      Loader loader(dataset, device, {4, side, side, 1, {.colour = false}});
      std::vector<Values> epochs(2);
      for (int64_t step = 0; step < 6; ++step) {
        const Batch& batch = loader.load(step);
        CHECK(max(abs(255 * mean(batch.first, {1, 2, 3}) - batch.truth)).item() < 1e-3);
        for (const double label : values_of(batch.truth)) epochs[step / 3].push_back(label);
      }
      CHECK(epochs[0] != epochs[1]);
      CHECK(values_of(Loader(dataset, device, {4, side, side, 1}).load(4).truth) ==
            Values(&epochs[1][4], &epochs[1][8]));
      CHECK(values_of(loader.load(0).truth) == Values(&epochs[0][0], &epochs[0][4]));
      std::sort(epochs[1].begin(), epochs[1].end());
      CHECK(epochs[1] == values_of(arange(12)));
    }
  }
}

TEST_CASE(
    "after any augmentation, warping the second image by sparse truth still gives the first") {
  for (const Device device : devices()) {
    for (const Task task : {Task::flow, Task::stereo}) {
      const Scratch root;
      Loader loader(stored_pair(root, task, moving_picture(task)), device,
                    {1, 48, 64, 0, {.colour = false}});
      std::set<int> directions;
      for (int64_t step = 0; step < 60; ++step) {
        const Batch& batch = loader.load(step);
        const Tensor flow =
            task == Task::flow ? batch.truth : stack({-batch.truth, 0 * batch.truth}, 1);
        const Tensor error = warping_error(task, batch);
        CHECK(max(where(isfinite(error), error, 0)).item() < 0.01);
        CHECK(std::abs(mean(isfinite(error)).item() - 0.1) < 0.06);
        const Values total = values_of(sum(where(isfinite(flow), flow, 0), {0, 2, 3}));
        directions.insert(2 * (total[0] > 0) + (total[1] > 0));
      }
      CHECK(directions.size() == (task == Task::flow ? 4 : 1));
    }
  }
}

TEST_CASE("colour changes leave the truth alone, and beyond a small sample it is unknown") {
  const Batch source = moving_picture(Task::stereo);
  const Scratch root;
  const Dataset dataset = stored_pair(root, Task::stereo, source);
  Loader loader(dataset, {}, {1, 90, 120, 0, {false, false, true}});
  double change = 0;
  for (int64_t step = 0; step < 8; ++step) {
    const Batch& batch = loader.load(step);
    CHECK(known(batch.truth) == known(source.truth));
    change += relative_error(batch.first, source.first);
  }
  CHECK(change > 0.1);
  Loader larger(dataset, {}, {1, 100, 200, 0, {false, false}});
  CHECK(sum(isfinite(larger.load(0).truth)).item() == sum(isfinite(source.truth)).item());
}

TEST_CASE(
    "from files of every type and size, warping by the augmented truth gives the first image") {
  for (const Task task : {Task::flow, Task::stereo}) {
    const Scratch root;
    const Dataset dataset = stored_pairs(root, task);
    for (const Device device : devices()) {
      Loader loader(dataset, device, {6, 40, 48, 0, {.colour = false}});
      for (int64_t step = 0; step < 20; ++step) {
        const Tensor error = warping_error(task, loader.load(step));
        CHECK(max(where(isfinite(error), error, 0)).item() < 0.01);
        CHECK(std::abs(mean(isfinite(error)).item() - 0.1) < 0.03);
      }
    }
  }
}

TEST_CASE("without augmentation, a batch holds the very values that reading gives") {
  const Scratch root;
  for (const Device device : devices()) {
    for (const Task task : {Task::flow, Task::stereo}) {
      Dataset all = stored_pairs(root, task);
      all.samples[0].invalid = root / "invalid.png";
      write_image(all.samples[0].invalid, rand({1, 90, 120}) < 0.5);
      for (const Sample& sample : all.samples) {
        const Dataset one{task, "", {sample}};
        const Batch read = one.read(0);
        Loader loader(one, device,
                      {1, read.first.size(2), read.first.size(3), 0, {false, false, false}});
        CHECK(values_of(loader.load(0).first) == values_of(read.first));
        CHECK(values_of(loader.batch().second) == values_of(read.second));
        CHECK(known(loader.batch().truth) == known(read.truth));
      }
    }
    const Dataset classes = photographs(root);
    Loader loader(classes, device, {5, 16, 20, 0, {false, false, false}});
    const Values labels = values_of(loader.load(0).truth);
    for (int64_t i = 0; i < 5; ++i) {
      const Tensor image = squeeze(classes.read(static_cast<int64_t>(labels[i])).first, 0);
      CHECK(relative_error(squeeze(slice(loader.batch().first, 0, i, i + 1), 0),
                           framed_image(image, 16, 20)) < 1e-5);
    }
  }
}

TEST_CASE("batches are the same on both devices, and to the bit with any cache") {
  for (const Task task : {Task::flow, Task::stereo, Task::classes}) {
    const Scratch root;
    const Dataset dataset = task == Task::classes ? photographs(root) : stored_pairs(root, task);
    // Some of the pairs are smaller than this.
    const LoaderOptions options =
        task == Task::classes ? LoaderOptions{3, 16, 20} : LoaderOptions{3, 80, 64};
    const auto with_cache = [&](double gb) {
      LoaderOptions changed = options;
      changed.cache_gb = gb;
      return changed;
    };
    for (const Device device : devices()) {
      Loader reference(dataset, {}, options);
      Loader all(dataset, device, with_cache(1));
      Loader none(dataset, device, with_cache(0));
      for (const int64_t step : {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 30, 30, 2}) {
        const Batch& batch = all.load(step);
        CHECK(values_of(none.load(step).first) == values_of(batch.first));
        CHECK(known(none.batch().truth) == known(batch.truth));
        CHECK(relative_error(batch.first, reference.load(step).first) < 1e-5);
        const Tensor truth = to(batch.truth, TensorOptions{});
        const Tensor wanted = reference.batch().truth;
        // Rounding can tip the choice of the nearest pixel.
        CHECK(mean((abs(truth - wanted) < 1e-4) | logical_not(isfinite(truth) | isfinite(wanted)))
                  .item() > 0.999);
      }
      CHECK((all.stats().cached_samples == dataset.size() && !all.stats().is_cache_full));
      CHECK((none.stats().cached_samples == 0 && none.stats().is_cache_full));
    }
  }
}

TEST_CASE("cached samples are not read again") {
  const Scratch root;
  const Dataset dataset = photographs(root);
  Loader loader(dataset, {}, {5, 8, 8});
  const Values first = values_of(loader.load(0).first);
  std::filesystem::remove_all(root / "c");
  CHECK(values_of(loader.load(0).first) == first);
  CHECK_ERROR(Loader(dataset, {}, {.cache_gb = -1}), "cache_gb", "-1");
}

TEST_CASE("memory stays flat over ten epochs of data that is ten times the cache") {
  const Scratch root;
  constexpr int64_t kImages = 400;
  for (int64_t i = 0; i < kImages; ++i)
    write_image(root / text(i % 2, "/", i, ".ppm"), rand({3, 50 + i % 23, 150 + i % 37}));
  const double cache_gb = kImages * 3 * 61 * 168 / 10e9;
  const int64_t before = bytes_on_heap();
  Loader loader(open_dataset(root / "", Task::classes), {},
                {.batch = 4, .height = 20, .width = 20, .cache_gb = cache_gb});
  std::vector<int64_t> held;
  for (int64_t step = 0; step < 10 * kImages / 4; ++step) {
    loader.load(step);
    if ((step + 1) % (kImages / 4) == 0) held.push_back(bytes_on_heap() - before);
  }
  CHECK(loader.stats().cached_gb <= cache_gb);
  CHECK(loader.stats().cached_gb > 0.95 * cache_gb);
  // One epoch is ten times the cache; the slack is for the samples that threads are decoding.
  CHECK(static_cast<double>(held.back() - held[1]) < 5e9 * cache_gb);
}

TEST_CASE("the usable memory is the least that the machine and any enclosing group allow") {
  const Scratch root;
  root.file("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:   8000 kB\n");
  root.file("proc/self/status", "Name:\tx\nVmRSS:\t 1000 kB\n");
  CHECK(detail::usable_memory(root / "") == 8000 * 1024);
  root.file("proc/self/cgroup", "4:memory:/job\n0::/slice/task\n");
  root.file("sys/fs/cgroup/slice/task/memory.max", "max\n");
  root.file("sys/fs/cgroup/slice/memory.max", "5024000\n");
  CHECK(detail::usable_memory(root / "") == 4'000'000);
  // A container sees its own group at the top.
  root.file("sys/fs/cgroup/memory/memory.limit_in_bytes", "3024000\n");
  CHECK(detail::usable_memory(root / "") == 2'000'000);
}

TEST_CASE("a loader can pass over a damaged file") {
  const Scratch root;
  write_image(root / "a/1.png", zeros({3, 4, 4}));
  root.file("b/1.png", "");
  Loader loader(open_dataset(root / "", Task::classes), {}, {.batch = 4, .skip_unreadable = true});
  CHECK(values_of(loader.load(0).truth) == Values(4, 0));
}
