// Both volumes are zero where j < d.
#include <vistape/ops/support/reference.h>
#include <vistape/ops/vision/volume/kernels.h>

namespace vt::detail {
namespace {

// y[n, c, d, i, j] = left[n, c, i, j] for c < C, and right[n, c - C, i, j - d] for the rest.
struct ConcatFormula {
  VT_HD void operator()(Output& y, const Input* in) const {
    const auto [n, c, d, i, j] = y.at;
    const int64_t channels = in[0].size[1];
    if (j >= d) y.add(c < channels ? in[0](n, c, i, j) : in[1](n, c - channels, i, j - d), 1);
  }
};

// y[n, g, d, i, j] = mean over group g's channels c of left[n, c, i, j] * right[n, c, i, j - d].
struct CorrelationFormula {
  int64_t size;  // Of a group.
  VT_HD void operator()(Output& y, const Input* in) const {
    const auto [n, g, d, i, j] = y.at;
    for (int64_t c = g * size; c < (g + 1) * size && j >= d; ++c)
      y.add(in[0](n, c, i, j), in[1](n, c, i, j - d), 1.0 / size);
  }
};

}  // namespace

Tensor volume_reference(std::string_view op, bool multiplies, const Tensor& left,
                        const Tensor& right, const Shape& shape) {
  return multiplies
             ? by_reference(op, CorrelationFormula{left.size(1) / shape[1]}, shape, {left, right})
             : by_reference(op, ConcatFormula{}, shape, {left, right});
}

}  // namespace vt::detail
