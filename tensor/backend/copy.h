#pragma once

#include <vistape/tensor/backend/view.h>

// Moving and converting elements. Nothing here is recorded: ops/layout.h has the public forms.
namespace vt::detail {

/// The same memory under another shape or layout, off the tape.
Tensor alias(const Tensor& x, const Shape& shape, Layout layout = Layout::planar);

/// `x` itself if it is already as asked, else a converted copy. Undefined stays undefined.
Tensor converted(const Tensor& x, const TensorOptions& options);
Tensor converted(const Tensor& x, Layout layout);
Tensor converted(const Tensor& x, DType dtype);
inline Tensor channels_last(const Tensor& x) { return converted(x, Layout::channels_last); }

template <class T>
const T* data_or_null(const Tensor& x, Layout layout = Layout::planar) {
  return x.defined() ? x.data<T>(layout) : nullptr;
}
template <class T>
T* mutable_data_or_null(const Tensor& x, Layout layout = Layout::planar) {
  return x.defined() ? x.mutable_data<T>(layout) : nullptr;
}

/// Copies between views of one shape, of tensors with one dtype and device.
void copy_view(const Tensor& to, const View& to_view, const Tensor& from, const View& from_view);

/// A new tensor with the elements that `view` picks from `x`.
Tensor gathered(const Tensor& x, const View& view, Layout layout);

/// Always a new tensor.
Tensor copied(const Tensor& x, const TensorOptions& options);
inline Tensor copied(const Tensor& x) { return x.defined() ? copied(x, x.options(x.layout())) : x; }

/// copied(x), but an op's result shares its memory with the copy until either is written.
Tensor lazy_copy(const Tensor& x);

/// result = total + addend, for floats of one shape and device. `result` is, or is like, `total`.
void add_into(const Tensor& result, const Tensor& total, const Tensor& addend);

/// Transposes each of `count` matrices on a GPU, through shared memory.
void transpose_cuda(const Tensor& to, const Tensor& from, int64_t count, int64_t rows,
                    int64_t columns);

}  // namespace vt::detail
