#pragma once

#include <vector>

#include <vistape/tensor/tensor.h>

namespace vt::detail {

Shape strides_of(const Shape& shape, Layout layout);

/// A way to address some of a tensor's elements. Tensors are dense; views exist only inside copies.
struct View {
  Shape shape;
  Shape strides;
  int64_t offset = 0;

  static View of(const Tensor& x) { return {x.shape(), x.strides()}; }
  /// Of planar memory with this shape.
  static View dense(const Shape& shape) { return {shape, strides_of(shape, Layout::planar)}; }

  /// `step` may be negative.
  View narrowed(int axis, int64_t start, int64_t length, int64_t step = 1) const;
  View permuted(const Ints& order) const;
  /// Repeats axes of size 1, and adds leading ones, to reach `target`.
  View broadcast_to(const Shape& target) const;
};

/// Views of one shape, with their axes sorted by the first view's strides, and merged where all
/// views allow it. There is at least one axis.
std::vector<View> simplified(std::vector<View> views);

/// The most elements, up to a power of two, that rows of simplified views hold in aligned packs. A
/// view whose rows repeat one value sets no limit.
int64_t pack_width(const std::vector<View>& views, int64_t most);

/// N simplified views as a functor sees them: the last axis is a row, and the others count rows.
template <int N>
struct Walk {
  int rank;
  int64_t sizes[kMaxRank];
  int64_t strides[N][kMaxRank];
  int64_t offsets[N];
  int64_t steps[N];  ///< Along a row.

  explicit Walk(const std::vector<View>& views) : rank(views[0].shape.rank()), sizes(), strides() {
    std::copy(views[0].shape.begin(), views[0].shape.end(), sizes);
    for (int v = 0; v < N; ++v) {
      std::copy(views[v].strides.begin(), views[v].strides.end(), strides[v]);
      offsets[v] = views[v].offset;
      steps[v] = views[v].strides[-1];
    }
  }

  int64_t width() const { return sizes[rank - 1]; }
  int64_t rows() const { return Shape(sizes, sizes + rank - 1).numel(); }

  VT_HD void row_starts(int64_t row, int64_t (&starts)[N]) const {
    for (int v = 0; v < N; ++v) starts[v] = offsets[v];
    for (int axis = rank - 2; axis >= 0; --axis) {
      const int64_t rest = axis == 0 ? 0 : row / sizes[axis];
      for (int v = 0; v < N; ++v) starts[v] += (row - rest * sizes[axis]) * strides[v][axis];
      row = rest;
    }
  }
};

bool broadcasts_to(const Shape& shape, const Shape& target);
/// The shape that two broadcast to, by NumPy's rule.
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);

}  // namespace vt::detail
