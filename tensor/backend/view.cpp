#include <numeric>

#include <vistape/tensor/backend/view.h>

namespace vt::detail {

Shape strides_of(const Shape& shape, Layout layout) {
  Shape strides = shape;
  const bool interleaved = layout == Layout::channels_last;
  int64_t step = interleaved ? shape[1] : 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    const bool innermost = interleaved && axis == 1;
    strides[axis] = innermost ? 1 : step;
    if (!innermost) step *= shape[axis];
  }
  return strides;
}

View View::narrowed(int axis, int64_t start, int64_t length, int64_t step) const {
  return {shape.with(axis, length), strides.with(axis, strides[axis] * step),
          offset + start * strides[axis]};
}

View View::permuted(const Ints& order) const {
  View view{{}, {}, offset};
  for (const int64_t axis : order) {
    view.shape.push_back(shape[axis]);
    view.strides.push_back(strides[axis]);
  }
  return view;
}

View View::broadcast_to(const Shape& target) const {
  View view{target, target, offset};
  for (int axis = -target.rank(); axis < 0; ++axis)
    view.strides[axis] = -axis <= shape.rank() && shape[axis] != 1 ? strides[axis] : 0;
  return view;
}

std::vector<View> simplified(std::vector<View> views) {
  const View lead = views[0];
  std::vector<int> order(lead.shape.rank());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int a, int b) { return lead.strides[a] > lead.strides[b]; });

  std::vector<View> merged(views.size());
  for (const int axis : order) {
    const int64_t size = lead.shape[axis];
    if (size == 1) continue;
    bool continues = merged[0].shape.rank() > 0;
    for (size_t v = 0; v < views.size(); ++v)
      continues = continues && merged[v].strides[-1] == size * views[v].strides[axis];
    for (size_t v = 0; v < views.size(); ++v) {
      if (!continues) {
        merged[v].shape.push_back(1);
        merged[v].strides.push_back(0);
      }
      merged[v].shape[-1] *= size;
      merged[v].strides[-1] = views[v].strides[axis];
    }
  }
  for (size_t v = 0; v < views.size(); ++v) {
    if (merged[v].shape.rank() == 0) merged[v] = View::dense({1});
    merged[v].offset = views[v].offset;
  }
  return merged;
}

int64_t pack_width(const std::vector<View>& views, int64_t most) {
  for (const View& view : views) {
    if (view.strides[-1] == 0) continue;
    if (view.strides[-1] != 1) return 1;
    for (const int64_t size : view.strides.with(-1, std::gcd(view.shape[-1], view.offset)))
      most = std::gcd(most, size);
  }
  return most;
}

bool broadcasts_to(const Shape& shape, const Shape& target) {
  return shape.rank() <= target.rank() &&
         std::equal(shape.begin(), shape.end(), target.end() - shape.rank(),
                    [](int64_t size, int64_t wanted) { return size == wanted || size == 1; });
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  Shape result = a.rank() >= b.rank() ? a : b;
  for (int axis = -std::min(a.rank(), b.rank()); axis < 0; ++axis) {
    require(a[axis] == b[axis] || a[axis] == 1 || b[axis] == 1, op, "shapes ", a, " and ", b,
            " do not broadcast: counted from the end, sizes must be equal or 1");
    result[axis] = a[axis] == 1 ? b[axis] : a[axis];
  }
  return result;
}

}  // namespace vt::detail
