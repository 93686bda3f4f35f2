#pragma once

#include <vistape/data/datasets/stored_sample.h>
#include <vistape/data/loading/crop.h>
#include <vistape/data/loading/frame.h>
#include <vistape/data/loading/workers.h>
#include <vistape/tensor/backend/gpu.h>

namespace vt::detail {

using SharedSample = std::shared_ptr<const StoredSample>;

/// One batch on its way from the files to the device. Only the part of each sample that its crop
/// reads makes the trip: workers, which never call CUDA, fill a block that goes up in one copy.
class Stage {
 public:
  /// Gives the sample at a place of the batch, on any thread.
  using Source = std::function<SharedSample(int64_t place)>;

  Stage(const Cropping& cropping, int64_t count, Device device)
      : cropping_(cropping), device_(device), slots_(count) {}

  /// Drops the batch that it had, once the device is done with that, and has the workers fetch
  /// another, whose crops `key` decides. It is the part of a whole batch from `first` on.
  void start(Workers& workers, Source source, int64_t key, int64_t first);
  /// Waits for the workers, throws what they did, and queues the making of `batch`.
  void finish(const Batch& batch);
  /// Tells the workers to leave the rest of the batch.
  void cancel() { next_place_ = std::ssize(slots_); }

  /// What the device has spent between finishing earlier work and having this stage's batches.
  double seconds_waited() const { return seconds_waited_; }

 private:
  struct Slot {
    Crop crop;
    Frame frame;
    Box box = {};
    int64_t offset = 0;      // Of its pixels in the block.
    SharedSample left_over;  // If there was no room for it.
  };
  void pack(Slot& slot, SharedSample sample, RandomStream random);
  void put(Slot& slot, const StoredSample& sample) const;
  void make_room();
  void make(const Batch& batch);

  Cropping cropping_;
  Device device_;
  std::atomic<int64_t> claimed_ = 0;
  int64_t capacity_ = 0;
  Tensor twin_;        // The block's copy on a GPU.
  gpu::Handle block_;  // Pinned for a GPU; freeing it waits for the copy.
  std::vector<Slot> slots_;
  Source source_;
  std::atomic<int64_t> next_place_ = 0;
  std::vector<std::future<void>> jobs_;
  gpu::Handle asked_, made_;
  double seconds_waited_ = 0;
};

}  // namespace vt::detail
