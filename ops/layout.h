#pragma once

#include <limits>
#include <vector>

#include <vistape/tensor/tensor.h>

// Ops that move elements without computing. They take every dtype. A negative axis counts from the
// end. Results are dense: only a `to` with nothing to do, and the reshapes, can share memory.
namespace vt {

Tensor to(const Tensor& x, Device device);
/// Floats become integers by truncation.
Tensor to(const Tensor& x, DType dtype);
Tensor to(const Tensor& x, Layout layout);
Tensor to(const Tensor& x, const TensorOptions& options);
Tensor clone(const Tensor& x);

/// Keeps the planar order of the elements. One size may be -1, and is then worked out.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor squeeze(const Tensor& x, int axis);
Tensor unsqueeze(const Tensor& x, int axis);
/// Axis i of the result is axis order[i] of x. A write to either never changes the other, but for
/// an op's result whose memory is in the right order already, the copy waits until there is one.
Tensor permute(const Tensor& x, const Ints& order);
Tensor transpose(const Tensor& x, int a, int b);
/// Broadcasts x to `shape`.
Tensor expand(const Tensor& x, const Shape& shape);
Tensor flip(const Tensor& x, const Ints& axes);

inline constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

/// x[start:stop:step] along `axis`, as in Python: negative bounds count from the end, and bounds
/// past either end are cut back. `step` is positive.
Tensor slice(const Tensor& x, int axis, int64_t start, int64_t stop = kEnd, int64_t step = 1);
/// `parts` equal pieces along `axis`.
std::vector<Tensor> split(const Tensor& x, int64_t parts, int axis);
/// Pieces of these sizes, which add up to that of `axis`.
std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& sizes, int axis);
/// The parts agree in every other axis; the result has their widest dtype.
Tensor concat(const std::vector<Tensor>& parts, int axis);
/// Joins tensors of one shape along a new axis.
Tensor stack(const std::vector<Tensor>& parts, int axis = 0);

/// The entries of `axis` named by a one-dimensional integer tensor, which may repeat.
Tensor take(const Tensor& x, int axis, const Tensor& indices);
/// x, with the entries of `source` along `axis` added at `indices`, which may repeat. For floats.
Tensor index_add(const Tensor& x, int axis, const Tensor& indices, const Tensor& source);
/// For axis 1, y[i, j, k] = x[i, indices[i, j, k], k]. `indices` has as many axes as x, and is no
/// larger in the others.
Tensor gather(const Tensor& x, int axis, const Tensor& indices);

enum class PadMode { constant, replicate, reflect };
/// What a sampling op finds outside a map.
enum class WarpPadding { border, zeros, reflection };

struct PadOptions {
  PadMode mode = PadMode::constant;
  double value = 0;
};

/// `amounts` holds pairs (before, after), starting with the last axis as in PyTorch: for an image,
/// {left, right, top, bottom}.
Tensor pad(const Tensor& x, const Ints& amounts, const PadOptions& options = {});

}  // namespace vt
