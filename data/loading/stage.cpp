// The staged bytes are a Crop for each sample, a Frame for each, and then their pixels.
#include <chrono>
#include <utility>

#include <vistape/data/loading/stage.h>

namespace vt::detail {

namespace {
int64_t bytes_in(const Raster& part, const Box& box) {
  return ceil_div(box.rows * box.columns * part.channels * part.bytes, 8) * 8;
}
}  // namespace

void Stage::start(Workers& workers, Source source, int64_t key, int64_t first) {
  cancel();
  for (const std::future<void>& job : std::exchange(jobs_, {})) job.wait();
  if (made_) seconds_waited_ += gpu::milliseconds_between(asked_, std::exchange(made_, {})) / 1000;
  const int64_t count = std::ssize(slots_);
  claimed_ = count * static_cast<int64_t>(sizeof(Crop) + sizeof(Frame));
  source_ = std::move(source);
  next_place_ = 0;
  while (std::ssize(jobs_) < std::min(count, workers.count())) {
    jobs_.push_back(workers.submit([this, count, key, first] {
      for (int64_t place = 0; (place = next_place_++) < count;)
        pack(slots_[place], source_(place), RandomStream(key, first + place));
    }));
  }
}

void Stage::pack(Slot& slot, SharedSample sample, RandomStream random) {
  const Pixels& image = sample->first;
  slot = Slot();
  slot.crop.label = sample->label;
  if (cropping_.task == Task::classes) {
    // A classifier's crop is of the framed image.
    slot.frame = Frame(image, {cropping_.height, cropping_.width});
    slot.box = slot.frame.reach();
    slot.crop.draw(cropping_, static_cast<int>(cropping_.height), static_cast<int>(cropping_.width),
                   random);
  } else {
    slot.crop.draw(cropping_, image.rows, image.columns, random);
    slot.box = slot.crop.placement.reach(cropping_, image.rows, image.columns);
  }
  int64_t bytes = 0;
  for (const Raster* part : sample->parts()) bytes += bytes_in(*part, slot.box);
  slot.offset = claimed_.fetch_add(bytes);
  if (slot.offset + bytes <= capacity_) return put(slot, *sample);
  slot.left_over = std::move(sample);
}

// The crop's parts keep the coordinates of the whole image.
void Stage::put(Slot& slot, const StoredSample& sample) const {
  const Box& box = slot.box;
  int64_t offset = slot.offset;
  for (int i = 0; i < 4; offset += bytes_in(*sample.parts()[i++], box)) {
    Pixels& part = slot.crop.parts[i] = *sample.parts()[i];
    const int64_t first = box.top * part.row_step + box.left * part.channels;
    const int64_t line = box.columns * part.channels;
    for (int64_t row = 0; row < box.rows && line > 0; ++row) {
      std::memcpy(static_cast<char*>(block_.get()) + offset + row * line * part.bytes,
                  static_cast<const char*>(part.data) + (first + row * part.row_step) * part.bytes,
                  line * part.bytes);
    }
    part.row_step = line;
    part.origin = offset / part.bytes - box.top * line - box.left * part.channels;
  }
}

void Stage::make_room() {
  const int64_t bytes = claimed_ + claimed_ / 4;  // Crops vary in size.
  if (device_.is_cuda()) {
    twin_ = empty({bytes}, {device_, DType::u8});
    gpu::synchronize(device_);  // Queued work may still use that memory, and uploads do not wait.
  }
  const gpu::Handle old =
      std::exchange(block_, device_.is_cuda() ? gpu::allocate_pinned(device_, bytes)
                                              : std::shared_ptr<char[]>(new char[bytes]));
  if (old) std::memcpy(block_.get(), old.get(), capacity_);
  capacity_ = bytes;
}

void Stage::finish(const Batch& batch) {
  const auto began = std::chrono::steady_clock::now();
  if (device_.is_cuda()) asked_ = gpu::queue_event(device_);
  for (const std::future<void>& job : jobs_) job.wait();
  for (std::future<void>& job : std::exchange(jobs_, {})) job.get();
  if (!device_.is_cuda())
    seconds_waited_ +=
        std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  if (claimed_ > capacity_) make_room();
  for (Slot& slot : slots_)
    if (slot.left_over) put(slot, *std::exchange(slot.left_over, {}));
  make(batch);
  if (device_.is_cuda()) made_ = gpu::queue_event(device_);
}

void Stage::make(const Batch& batch) {
  const int64_t count = std::ssize(slots_);
  const Tensor framed = cropping_.task == Task::classes
                            ? empty(batch.first.shape(), batch.first.options())
                            : Tensor();
  void* there = device_.is_cuda() ? twin_.mutable_bytes() : block_.get();
  auto* crops = static_cast<Crop*>(block_.get());
  auto* frames = reinterpret_cast<Frame*>(crops + count);
  int64_t most_rows = 0;
  for (int64_t i = 0; i < count; ++i) {
    crops[i] = slots_[i].crop;
    for (Pixels& part : crops[i].parts) part.data = there;
    if (!framed.defined()) continue;
    frames[i] = slots_[i].frame;
    frames[i].image =
        std::exchange(crops[i].parts[0],
                      Pixels::planar(framed.data<float>(), i, 3, static_cast<int>(cropping_.height),
                                     static_cast<int>(cropping_.width)));
    most_rows = std::max(most_rows, slots_[i].box.rows);
  }
  if (device_.is_cuda()) gpu::upload_beside(device_, there, crops, claimed_);
  const auto* sent = static_cast<const Crop*>(there);
  if (framed.defined())
    fill_from_frames(framed, reinterpret_cast<const Frame*>(sent + count), most_rows);
  fill_from_crops(batch, cropping_.task, sent);
}

}  // namespace vt::detail
