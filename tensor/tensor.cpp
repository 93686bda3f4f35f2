#include <atomic>
#include <mutex>

#include <vistape/tensor/backend/copy.h>
#include <vistape/tensor/backend/gpu.h>
#include <vistape/tensor/state.h>
#include <vistape/tensor/tensor.h>

namespace vt {
namespace detail {
namespace {

int64_t checked_bytes(std::string_view op, const Shape& shape, DType dtype) {
  for (const int64_t size : shape) require(size >= 0, op, "a size is negative in ", shape);
  require(shape.numel() < int64_t{1} << 56, op, shape, " has more than 2^56 elements");
  return shape.numel() * size_of(dtype);
}

Tensor over(std::shared_ptr<Storage> storage, const Shape& shape, DType dtype, Layout layout) {
  return Tensor(std::make_shared<TensorState>(
      TensorState{std::move(storage), shape, dtype, shape.rank() < 3 ? Layout::planar : layout}));
}

Tensor over(Storage storage, const Shape& shape, const TensorOptions& options) {
  return over(std::make_shared<Storage>(std::move(storage)), shape, options.dtype, options.layout);
}

// Of the hooks from this one on.
int64_t pool_for(Device device, const AccessHook* hook = AccessHook::newest()) {
  return hook == nullptr ? kSharedPool
                         : std::max(hook->pool_for(device), pool_for(device, hook->next()));
}

Storage new_storage(Device device, int64_t bytes) {
  for (const AccessHook* hook = AccessHook::newest();
       hook != nullptr && hook->pool_for(device) == kSharedPool; hook = hook->next()) {
    if (const std::shared_ptr<void> memory = hook->memory_for(device, bytes))
      return {std::make_shared<Block>(device, memory.get()), memory};
  }
  return {std::make_shared<Block>(device, bytes, pool_for(device))};
}

}  // namespace

int64_t next_tick() {
  static std::atomic<int64_t> clock{0};
  return ++clock;
}

Tensor upload(const void* values, int64_t count, DType dtype, const Shape& shape,
              const TensorOptions& options) {
  note_host_work(
      "from_values",
      "take values from the host; make the tensor before the step, and change it with copy_from");
  require(count == shape.numel(), "from_values", "shape ", shape, " holds ", shape.numel(),
          " values, got ", count);
  const Tensor host = empty(shape, {.dtype = dtype});
  copy_bytes(host.mutable_bytes(), {}, values, {}, count * size_of(dtype));
  return converted(host, options);
}

Tensor lazy_copy(const Tensor& x) {
  const Storage& source = storage_of(x);
  // A replay writes to its own pool's memory, and sees other memory change, without telling anyone.
  if (source.lending != Lending::allowed || source.owner != nullptr ||
      source.block->pool() != pool_for(x.device()))
    return copied(x);
  Tensor copy = over(Storage{.block = source.block, .lending = Lending::allowed}, x.shape(),
                     x.options(x.layout()));
  AccessHook::tell(&AccessHook::on_access, state_of(x), Access::read);
  AccessHook::tell(&AccessHook::on_access, state_of(copy), Access::write);
  return copy;
}

// The writer moves, and not the others, since other threads may be reading those.
void stop_lending(const Tensor& x) {
  Storage& storage = storage_of(x);
  if (std::exchange(storage.lending, Lending::never) != Lending::allowed) return;
  const Tensor before = over(storage, x.shape(), x.options(x.layout()));
  if (storage.block.use_count() == 2) return;
  const Device device = x.device();
  storage.block = std::make_shared<Block>(device, storage.block->capacity(), pool_for(device));
  copy_bytes(storage.block->data(), device, before.bytes(), device, storage.block->capacity());
}

}  // namespace detail

using namespace detail;

Tensor::Tensor(const Tensor& other) : state_(other.state_) {
  if (defined()) AccessHook::tell(&AccessHook::on_access, *state_, Access::copy_handle);
}

detail::TensorState& detail::state_of(const Tensor& x) {
  require(x.defined(), "Tensor",
          "this tensor is undefined: it was never assigned, or is the grad() of a tensor that no "
          "backward pass has reached");
  return *x.state_;
}

const Shape& Tensor::shape() const { return detail::state_of(*this).shape; }
DType Tensor::dtype() const { return detail::state_of(*this).dtype; }
Device Tensor::device() const { return detail::state_of(*this).storage->block->device(); }
Layout Tensor::layout() const { return detail::state_of(*this).layout; }

bool Tensor::stored_as(Layout layout) const {
  return this->layout() == layout || rank() < 3 || size(1) <= 1 || shape().sub(2).numel() <= 1;
}

Shape Tensor::strides() const { return detail::strides_of(shape(), layout()); }

bool detail::is_sole_owner(const Tensor& x) {
  const std::shared_ptr<Storage>& storage = state_of(x).storage;
  return storage.use_count() == 1 && x.state_.use_count() == 1 && !storage->is_wrapped &&
         storage->block.use_count() == 1;
}

const void* Tensor::read(DType dtype, Layout layout) const {
  require(dtype == this->dtype(), "Tensor::data", "asked for ", dtype, " elements of a ",
          this->dtype(), " tensor; convert it with to(x, dtype)");
  AccessHook::tell(&AccessHook::on_access, *state_, Access::read);
  if (stored_as(layout)) return state_->storage->block->data();

  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  Tensor& copy = state_->in_other_layout[std::this_thread::get_id()];
  if (!copy.defined()) copy = empty(shape(), options(layout));
  copy.copy_from(*this);
  return copy.state_->storage->block->data();
}

void* Tensor::write(DType dtype, Layout layout) const {
  require(dtype == this->dtype(), "Tensor::mutable_data", "asked for ", dtype, " elements of a ",
          this->dtype(), " tensor");
  require(stored_as(layout), "Tensor::mutable_data", "this ", shape(),
          " tensor is stored in the other layout; pass x.layout(), or write to a new tensor");
  AccessHook::tell(&AccessHook::on_access, *state_, Access::write);
  if (state_->storage->lending == detail::Lending::allowed) detail::stop_lending(*this);
  state_->storage->written = detail::next_tick();
  state_->storage->is_cleared = false;
  return state_->storage->block->data();
}

void Tensor::download(void* values, DType dtype) const {
  detail::note_host_work("Tensor", "read a value; return the tensor from the step, and read that");
  const Tensor host = detail::converted(*this, TensorOptions{.dtype = dtype});
  detail::copy_bytes(values, {}, host.bytes(), {}, numel() * size_of(dtype));
}

double Tensor::item() const {
  require(numel() == 1, "item", "needs one element, got shape ", shape(),
          "; reduce it, or use to_vector()");
  return to_vector<double>()[0];
}

bool Tensor::requires_grad() const {
  return detail::state_of(*this).is_marked_leaf || state_->slot.tape != 0;
}

Tensor Tensor::set_requires_grad(bool wanted) const {
  require(detail::state_of(*this).slot.tape == 0, "set_requires_grad",
          "only a leaf can be marked, and this tensor is the result of a recorded op; detach() it");
  require(!wanted || is_float(dtype()), "set_requires_grad",
          "only float tensors have gradients, got ", dtype());
  state_->is_marked_leaf = wanted;
  return *this;
}

Tensor Tensor::grad() const {
  require(detail::state_of(*this).slot.tape == 0 || state_->retains_grad, "grad",
          "only leaves keep a gradient, and this tensor is the result of a recorded op; call "
          "graph.retain_grad(x) before backward");
  return state_->grad;
}

void Tensor::zero_grad() const {
  if (!detail::state_of(*this).grad.defined()) return;
  state_->grad.fill(0);
  detail::storage_of(state_->grad).is_cleared = true;
}

Tensor empty(const Shape& shape, const TensorOptions& options) {
  const int64_t bytes = detail::checked_bytes("empty", shape, options.dtype);
  return detail::over(detail::new_storage(options.device, bytes), shape, options);
}

Tensor wrap(void* data, const Shape& shape, const TensorOptions& options,
            std::shared_ptr<void> owner) {
  if (detail::checked_bytes("wrap", shape, options.dtype) == 0) return empty(shape, options);
  require(data != nullptr && reinterpret_cast<uintptr_t>(data) % 16 == 0, "wrap",
          "the address must be a multiple of 16 and not null, got ", data,
          "; copy the values with from_values");
  require(!options.device.is_cuda() || detail::gpu::can_address(options.device, data), "wrap",
          options.device,
          " cannot reach this memory; wrap it for the device that it is on, and move it with to()");
  return detail::over(
      {std::make_shared<detail::Block>(options.device, data), std::move(owner), true}, shape,
      options);
}

Tensor full(const Shape& shape, double value, const TensorOptions& options) {
  Tensor filled = empty(shape, options);
  filled.fill(value);
  return filled;
}

Tensor zeros(const Shape& shape, const TensorOptions& options) { return full(shape, 0, options); }
Tensor ones(const Shape& shape, const TensorOptions& options) { return full(shape, 1, options); }

Tensor detach(const Tensor& x) { return detail::alias(x, x.shape(), x.layout()); }

Tensor detail::alias(const Tensor& x, const Shape& shape, Layout layout) {
  return over(detail::state_of(x).storage, shape, x.dtype(), layout);
}

void require_same_device(std::string_view op, const std::vector<Tensor>& tensors) {
  const Tensor* first = nullptr;
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined()) continue;
    if (first == nullptr) first = &tensor;
    require(tensor.device() == first->device(), op, "all tensors must be on one device, got ",
            first->device(), " and ", tensor.device(), "; move one with to(x, device)");
  }
}

}  // namespace vt
