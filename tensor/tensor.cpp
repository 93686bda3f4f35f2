#include <vistape/tensor/tensor.h>

#include <atomic>
#include <mutex>

#include <vistape/tensor/copy.h>
#include <vistape/tensor/state.h>

namespace vt {
namespace detail {
namespace {
std::atomic<int64_t> version{0};
}

int64_t current_version() { return version.load(std::memory_order_relaxed); }
int64_t advance_version() { return ++version; }

SavedTensorWatch& saved_tensor_watch() {
  thread_local SavedTensorWatch watch;
  return watch;
}

Tensor upload(const void* values, int64_t count, DType dtype, const Shape& shape,
              const TensorOptions& options) {
  require(count == shape.numel(), "from_values", "shape ", shape, " holds ", shape.numel(),
          " values, got ", count);
  const Tensor host = empty(shape, {.dtype = dtype});
  copy_bytes(host.mutable_bytes(), {}, values, {}, count * size_of(dtype));
  return converted(host, options);
}

}  // namespace detail

detail::TensorState& Tensor::state() const {
  require(defined(), "Tensor",
          "this tensor is undefined: it was never assigned, or is the grad() of a tensor that no "
          "backward pass has reached");
  return *state_;
}

const Shape& Tensor::shape() const { return state().shape; }
DType Tensor::dtype() const { return state().dtype; }
Device Tensor::device() const { return state().storage->block.device(); }
Layout Tensor::layout() const { return state().layout; }

bool Tensor::stored_as(Layout layout) const {
  return this->layout() == layout || rank() < 3 || size(1) <= 1 || shape().sub(2).numel() <= 1;
}

Shape Tensor::strides() const {
  Shape strides = shape();
  const bool interleaved = layout() == Layout::channels_last;
  int64_t step = interleaved ? size(1) : 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    const bool innermost = interleaved && axis == 1;
    strides[axis] = innermost ? 1 : step;
    if (!innermost) step *= size(axis);
  }
  return strides;
}

bool Tensor::is_sole_owner() const {
  return state().storage.use_count() == 1 && state_.use_count() == 1;
}

const void* Tensor::read(DType dtype, Layout layout) const {
  require(dtype == this->dtype(), "Tensor::data", "asked for ", dtype, " elements of a ",
          this->dtype(), " tensor; convert it with to(x, dtype)");
  const detail::Storage& storage = *state_->storage;
  const detail::SavedTensorWatch& watch = detail::saved_tensor_watch();
  const bool changed = storage.created < watch.recorded && storage.written >= watch.recorded &&
                       storage.written < watch.backward_began;
  require(!changed, watch.op, "a ", shape(),
          " tensor saved for backward was changed after the forward pass; change it after "
          "backward(), or give the op a clone()");
  if (stored_as(layout)) return storage.block.data();

  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  Tensor& copy = state_->in_other_layout;
  if (!copy.defined()) copy = empty(shape(), options(layout));
  copy.copy_from(*this);
  return copy.state_->storage->block.data();
}

void* Tensor::write(DType dtype, Layout layout) const {
  require(dtype == this->dtype(), "Tensor::mutable_data", "asked for ", dtype, " elements of a ",
          this->dtype(), " tensor");
  require(stored_as(layout), "Tensor::mutable_data", "this ", shape(),
          " tensor is stored in the other layout; pass x.layout(), or write to a new tensor");
  state_->storage->written = detail::current_version();
  return state_->storage->block.data();
}

void Tensor::download(void* values, DType dtype) const {
  const Tensor host = detail::converted(*this, TensorOptions{.dtype = dtype});
  detail::copy_bytes(values, {}, host.bytes(), {}, numel() * size_of(dtype));
}

double Tensor::item() const {
  require(numel() == 1, "item", "needs one element, got shape ", shape(),
          "; reduce it, or use to_vector()");
  return to_vector<double>()[0];
}

bool Tensor::requires_grad() const { return state().is_marked_leaf || state_->slot.tape != 0; }

Tensor Tensor::set_requires_grad(bool wanted) const {
  require(state().slot.tape == 0, "set_requires_grad",
          "only a leaf can be marked, and this tensor is the result of a recorded op; detach() it");
  require(!wanted || is_float(dtype()), "set_requires_grad",
          "only float tensors have gradients, got ", dtype());
  state_->is_marked_leaf = wanted;
  return *this;
}

Tensor Tensor::grad() const {
  require(state().slot.tape == 0, "grad",
          "only leaves keep a gradient, and this tensor is the result of a recorded op");
  return state_->grad;
}

void Tensor::zero_grad() const {
  if (state().grad.defined()) state_->grad.fill(0);
}

Tensor empty(const Shape& shape, const TensorOptions& options) {
  for (const int64_t size : shape) require(size >= 0, "empty", "a size is negative in ", shape);
  require(shape.numel() < int64_t{1} << 56, "empty", shape, " has more than 2^56 elements");
  auto state = std::make_shared<detail::TensorState>();
  state->storage =
      std::make_shared<detail::Storage>(options.device, shape.numel() * size_of(options.dtype));
  state->shape = shape;
  state->dtype = options.dtype;
  state->layout = shape.rank() < 3 ? Layout::planar : options.layout;
  return Tensor(std::move(state));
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
  return Tensor(std::make_shared<TensorState>(TensorState{
      x.state().storage, shape, x.dtype(), shape.rank() < 3 ? Layout::planar : layout}));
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
