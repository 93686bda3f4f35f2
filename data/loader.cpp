#include <array>
#include <future>

#include <vistape/data/framing.h>
#include <vistape/data/loader.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/ops.h>
#include <vistape/tensor/backend.h>
#include <vistape/tensor/random.h>
#include <vistape/tensor/state.h>
#include <vistape/tensor/threads.h>

namespace vt {
namespace {

constexpr int64_t kStages = 4;
constexpr std::array kBatchParts = {&Batch::first, &Batch::second, &Batch::truth};

int64_t bytes_of(const Tensor& x) { return x.numel() * size_of(x.dtype()); }

uint64_t seed_of(const LoaderOptions& options, int64_t draw) {
  return RandomStream(static_cast<int64_t>(RandomStream::mix(options.seed)), draw).bits();
}

}  // namespace

// One batch on its way from the files to the device.
struct Loader::Stage {
  int64_t step = -1;
  std::vector<detail::gpu::Handle> pinned;
  Batch host;
  detail::gpu::Handle copied;
  std::vector<std::future<void>> workers;
};

Loader::Loader(Dataset dataset, Device device, const LoaderOptions& options)
    : dataset_(std::move(dataset)), options_(options), is_reported_(dataset_.size()) {
  require(dataset_.size() > 0, "Loader", "the data set has no samples");
  detail::require_option("Loader", "batch", options.batch, 1);
  detail::require_option("Loader", "height", options.height, 1);
  detail::require_option("Loader", "width", options.width, 1);
  options_.augment.mirror = options.augment.mirror && dataset_.may_mirror;
  const bool is_pair = dataset_.task != Task::classes;
  const Shape images = {options.batch, 3, options.height, options.width};
  batch_ = {zeros(images, {device}), is_pair ? zeros(images, {device}) : Tensor(),
            zeros(detail::truth_shape(dataset_.task, images),
                  {device, is_pair ? DType::f32 : DType::i64})};
  if (dataset_.pixels.defined() && dataset_.pixels.shape().sub(1) == images.sub(2)) {
    pixels_ = to(dataset_.pixels, device);
    return;
  }
  stages_.resize(kStages);
  for (Stage& stage : stages_) {
    for (const auto part : kBatchParts) {
      const Tensor& like = batch_.*part;
      if (!like.defined()) continue;
      const TensorOptions host{.dtype = like.dtype()};
      if (device.is_cuda())
        stage.pinned.push_back(detail::gpu::allocate_pinned(device, bytes_of(like)));
      stage.host.*part = device.is_cuda() ? wrap(stage.pinned.back().get(), like.shape(), host)
                                          : empty(like.shape(), host);
    }
  }
}

// Freeing pinned memory waits for the copies that read it.
Loader::~Loader() = default;

std::vector<int64_t> Loader::samples_of(int64_t step) {
  std::vector<int64_t> picked;
  for (int64_t place = step * options_.batch; std::ssize(picked) < options_.batch; ++place) {
    if (const int64_t epoch = place / dataset_.size(); std::exchange(epoch_, epoch) != epoch) {
      order_ = detail::shuffled(dataset_.size(), options_.seed, epoch);
    }
    picked.push_back(order_[place % dataset_.size()]);
  }
  return picked;
}

Batch Loader::read(int64_t index) {
  constexpr int kMostTries = 10;
  for (int tries = 1;; ++tries, index = (index + 1) % dataset_.size()) {
    try {
      return dataset_.read(index);
    } catch (const Error& error) {
      if (!options_.skip_unreadable || tries == kMostTries) throw;
      if (!is_reported_[index].exchange(true)) detail::warn("left out a sample", error.what());
    }
  }
}

void Loader::start(Stage& stage, int64_t step) {
  stage.workers.clear();
  stage.step = step;
  std::array<char*, 3> targets = {};
  for (size_t i = 0; i < targets.size(); ++i) {
    const Tensor& part = stage.host.*kBatchParts[i];
    targets[i] = part.defined() ? static_cast<char*>(part.mutable_bytes()) : nullptr;
  }
  if (stage.copied) detail::gpu::wait_for(stage.copied);
  const int64_t threads = std::clamp<int64_t>(cpu_threads() / 2, 1, options_.batch);
  const auto work = [this, step, targets, threads, picked = samples_of(step)](int64_t first) {
    detail::work_alone();
    for (int64_t slot = first; slot < options_.batch; slot += threads) {
      Batch sample = read(picked[slot]);
      if (dataset_.task == Task::classes) {
        sample.first =
            unsqueeze(framed_image(squeeze(sample.first, 0), options_.height, options_.width), 0);
      }
      sample = augmented(dataset_.task, sample, options_.height, options_.width,
                         seed_of(options_, step * options_.batch + slot), options_.augment);
      for (size_t i = 0; i < targets.size(); ++i) {
        const Tensor& part = sample.*kBatchParts[i];
        if (part.defined())
          std::memcpy(targets[i] + slot * bytes_of(part), part.bytes(), bytes_of(part));
      }
    }
  };
  for (int64_t first = 0; first < threads; ++first)
    stage.workers.push_back(std::async(std::launch::async, work, first));
}

Batch Loader::from_device(int64_t step) {
  std::vector<int64_t> rows, labels;
  for (const int64_t index : samples_of(step)) {
    rows.push_back(dataset_.samples[index].row);
    labels.push_back(dataset_.samples[index].label);
  }
  const auto uploaded = [&](const std::vector<int64_t>& values) {
    return from_values(values, {options_.batch}, pixels_.options(DType::i64));
  };
  const Tensor grey = to(take(pixels_, 0, uploaded(rows)), DType::f32) / 255;
  return augmented(Task::classes,
                   {expand(unsqueeze(grey, 1), batch_.first.shape()), {}, uploaded(labels)},
                   options_.height, options_.width, seed_of(options_, step), options_.augment);
}

const Batch& Loader::load(int64_t step) {
  detail::require_not_capturing("Loader", "load a batch; load it before the step");
  require(step >= 0, "Loader", "the step must not be negative, got ", step);
  const auto fill_from = [&](const Batch& source) {
    for (const auto part : kBatchParts) {
      if ((source.*part).defined()) (batch_.*part).copy_from(source.*part);
    }
  };
  if (pixels_.defined()) {
    fill_from(from_device(step));
    return batch_;
  }
  // The previous step's stage is left alone, since its copy may still be queued.
  for (int64_t ahead = step; ahead < step + kStages - 1; ++ahead) {
    if (stages_[ahead % kStages].step != ahead) start(stages_[ahead % kStages], ahead);
  }
  Stage& stage = stages_[step % kStages];
  stage.step = -1;
  for (std::future<void>& worker : stage.workers) worker.get();
  fill_from(stage.host);
  if (batch_.first.device().is_cuda())
    stage.copied = detail::gpu::queue_event(batch_.first.device());
  return batch_;
}

}  // namespace vt
