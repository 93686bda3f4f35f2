#include <vistape/engine/capture/branches.h>
#include <vistape/engine/profiler.h>
#include <vistape/tensor/backend/copy.h>
#include <vistape/tensor/index_guard.h>

namespace vt {
namespace {

constexpr std::string_view kOp = "CapturedStep";

// The memory from before the step that it uses, and that a replay will use again.
struct Use {
  Shape shape;
  const detail::Block* block;
  bool is_written = false;
  bool ends_cleared = false;
};
using Uses = std::map<std::shared_ptr<detail::Storage>, Use>;

// Holds a step to what a replay can repeat, and gives it memory of its own.
struct Capturing : detail::Listed<Capturing>, detail::AccessHook {
  using Listed<Capturing>::newest;
  Capturing(Device where, int64_t own_pool) : device(where), pool(own_pool) {}

  void on_access(const detail::TensorState& x, detail::Access access) override {
    if (access == detail::Access::copy_handle) return;
    require(x.storage->block->device() == device, kOp, "a step on ", device,
            " cannot use a tensor on ", x.storage->block->device(), ", here of shape ", x.shape,
            "; copy inputs in before the step, and return what you want to read");
    if (x.storage->created > began) return;
    outside.try_emplace(x.storage, Use{x.shape, x.storage->block.get()}).first->second.is_written |=
        access == detail::Access::write;
  }
  void on_host_work(std::string_view op, std::string_view action) override {
    fail(op, "a captured step cannot ", action);
  }
  // The CPU runs the step afresh each time, so it sets no memory aside.
  int64_t pool_for(Device where) const override {
    return where == device && device.is_cuda() ? pool : detail::kSharedPool;
  }

  Device device;
  int64_t pool;
  int64_t began = detail::next_tick();
  Uses outside;
};

}  // namespace

bool detail::is_capturing() { return Capturing::newest() != nullptr; }

struct CapturedStep::Recording {
  Recording(Device device, const std::function<Tensor()>& step, int64_t bytes)
      : pool(device, bytes) {
    Capturing capturing(device, pool.id());
    if (!device.is_cuda()) {
      result = step();
    } else if constexpr (detail::kWithCuda) {
      detail::Branches branches(device);
      graph = detail::capture_graph(device, [&] {
        result = step();
        branches.join();
      });
    }
    outside = std::move(capturing.outside);
    for (auto& [storage, use] : outside) use.ends_cleared = storage->is_cleared;
  }

  // A tensor that shares memory with a lazy copy moves when it is first written.
  bool is_outdated() const {
    return std::any_of(outside.begin(), outside.end(),
                       [](const auto& use) { return use.first->block.get() != use.second.block; });
  }

  void require_unchanged() const {
    require(mode() == how, kOp, "the mode has changed since the step was captured; make a new one");
    for (const auto& [storage, use] : outside) {
      require(
          storage.use_count() > 1, kOp, "a ", use.shape,
          " tensor that the step uses has been replaced, and a replay would still use the old one; "
          "write into it with copy_from instead of assigning to it");
    }
  }

  void replay([[maybe_unused]] Device device) const {
    IndexGuard::claim_slot(fault_slot);
    if constexpr (detail::kWithCuda) detail::launch_graph(device, graph);
    for (const auto& [storage, use] : outside) {
      if (!use.is_written) continue;
      storage->written = detail::next_tick();
      storage->is_cleared = use.ends_cleared;
    }
  }

  detail::PrivatePool pool;
  Mode how = mode();
  int fault_slot = IndexGuard::claim_slot();
  Uses outside;
  detail::gpu::Handle graph;
  Tensor result;
};

CapturedStep::CapturedStep(Device device, std::function<Tensor()> step)
    : device_(device), step_(std::move(step)) {
  require(step_ != nullptr, kOp, "the function is empty");
}

CapturedStep::~CapturedStep() = default;

Tensor CapturedStep::operator()() {
  const bool is_watched = detail::is_profiling() || mode().detect_anomalies;
  if (!is_warm_ || is_watched || detail::is_capturing()) {
    Tensor result;
    bytes_needed_ = detail::bytes_needed_by(device_, [&] { result = detail::copied(step_()); });
    is_warm_ = true;
    return result;
  }
  if (recording_ != nullptr && recording_->is_outdated()) recording_ = nullptr;
  if (recording_ == nullptr) {
    // A sixteenth more, for gaps and for what the branches hold.
    const int64_t bytes = device_.is_cuda() ? bytes_needed_ + bytes_needed_ / 16 : 0;
    recording_ = std::make_unique<Recording>(device_, step_, bytes);
  } else {
    recording_->require_unchanged();
    if (!device_.is_cuda()) return detail::copied(step_());
  }
  if (device_.is_cuda()) recording_->replay(device_);
  return detail::copied(recording_->result);
}

}  // namespace vt
