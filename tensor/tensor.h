#pragma once

#include <memory>
#include <vector>

#include <vistape/tensor/device.h>
#include <vistape/tensor/dtype.h>
#include <vistape/tensor/shape.h>

namespace vt {

/// The order of a tensor's elements in memory. Its shape reads the same in both.
enum class Layout {
  planar,         ///< The last axis varies fastest.
  channels_last,  ///< Axis 1 varies fastest: an [N, C, H, W] tensor is stored as N, H, W, C.
};

struct TensorOptions {
  Device device = {};
  DType dtype = DType::f32;
  Layout layout = Layout::planar;
};

class Tensor;

namespace detail {
inline constexpr Layout kNhwc = Layout::channels_last;

struct TensorState;
/// Throws if the tensor is undefined.
TensorState& state_of(const Tensor& x);
/// Whether no other Tensor can see these elements.
bool is_sole_owner(const Tensor& x);
}  // namespace detail

/// A handle to a dense array on one device. Copies of a Tensor are the same tensor. A
/// default-constructed one is undefined, and stands for an optional argument that is left out.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(std::shared_ptr<detail::TensorState> state) : state_(std::move(state)) {}
  Tensor(const Tensor& other);
  Tensor(Tensor&&) = default;
  Tensor& operator=(const Tensor&) = default;
  Tensor& operator=(Tensor&&) = default;

  bool defined() const { return state_ != nullptr; }
  const Shape& shape() const;
  int rank() const { return shape().rank(); }
  int64_t size(int axis) const { return shape()[axis]; }
  int64_t numel() const { return shape().numel(); }
  DType dtype() const;
  Device device() const;
  Layout layout() const;
  /// True also where the layouts coincide, as with one channel.
  bool stored_as(Layout layout) const;
  /// The distance in memory, in elements, between neighbours along each axis.
  Shape strides() const;
  /// For making another tensor of this dtype on this device.
  TensorOptions options(Layout layout = Layout::planar) const {
    return {device(), dtype(), layout};
  }
  TensorOptions options(DType dtype, Layout layout = Layout::planar) const {
    return {device(), dtype, layout};
  }

  /// The elements on the tensor's device, in the layout asked for. If they are stored in the other
  /// one, this points to a fresh copy that lives as long as the tensor.
  template <class T>
  const T* data(Layout layout = Layout::planar) const {
    return static_cast<const T*>(read(dtype_of<T>(), layout));
  }
  /// For writing; throws unless the tensor is stored in `layout`.
  template <class T>
  T* mutable_data(Layout layout = Layout::planar) const {
    return static_cast<T*>(write(dtype_of<T>(), layout));
  }
  /// The elements as stored, whatever their type and layout.
  const void* bytes() const { return read(dtype(), layout()); }
  void* mutable_bytes() const { return write(dtype(), layout()); }

  /// The values in planar order, converted to T. Waits for the device.
  template <class T = float>
  std::vector<T> to_vector() const {
    std::vector<T> values(numel());
    download(values.data(), dtype_of<T>());
    return values;
  }
  /// The value of a one-element tensor. Waits for the device.
  double item() const;

  /// In place and never recorded. `source` has this shape, and any device, dtype and layout.
  void copy_from(const Tensor& source) const;
  void fill(double value) const;

  /// True for a marked leaf, and for whatever a Graph recorded from one.
  bool requires_grad() const;
  /// Marks or freezes a leaf, and returns it.
  Tensor set_requires_grad(bool wanted = true) const;
  /// A leaf's accumulated gradient; undefined until a backward pass reaches it. For any other
  /// tensor, see Graph::retain_grad.
  Tensor grad() const;
  void zero_grad() const;

 private:
  friend detail::TensorState& detail::state_of(const Tensor& x);
  friend bool detail::is_sole_owner(const Tensor& x);

  const void* read(DType dtype, Layout layout) const;
  void* write(DType dtype, Layout layout) const;
  void download(void* values, DType dtype) const;

  std::shared_ptr<detail::TensorState> state_;
};

/// The elements are not initialised.
Tensor empty(const Shape& shape, const TensorOptions& options = {});
Tensor full(const Shape& shape, double value, const TensorOptions& options = {});
Tensor zeros(const Shape& shape, const TensorOptions& options = {});
Tensor ones(const Shape& shape, const TensorOptions& options = {});
/// 0, 1, ..., count - 1.
Tensor arange(int64_t count, const TensorOptions& options = {});

/// A tensor over your own memory, without a copy. `data` is on the device of `options`, is aligned
/// to 16 bytes, and outlives the tensor and any work queued on it. An `owner` is kept for as long
/// as any tensor or tape uses the memory.
Tensor wrap(void* data, const Shape& shape, const TensorOptions& options = {},
            std::shared_ptr<void> owner = {});

/// The same elements, cut off from the tape.
Tensor detach(const Tensor& x);

/// Prints the values, shortened if there are many, then shape, dtype and device.
std::ostream& operator<<(std::ostream& out, const Tensor& x);

/// Throws unless the defined tensors share one device.
void require_same_device(std::string_view op, const std::vector<Tensor>& tensors);

namespace detail {
Tensor upload(const void* values, int64_t count, DType dtype, const Shape& shape,
              const TensorOptions& options);
}

/// A copy of `values`, given in planar order and converted to the dtype of `options`.
template <class T = double>
Tensor from_values(const std::vector<T>& values, const Shape& shape,
                   const TensorOptions& options = {}) {
  return detail::upload(values.data(), static_cast<int64_t>(values.size()), dtype_of<T>(), shape,
                        options);
}

}  // namespace vt
