#include <vistape/ops/support/reference.h>
#include <vistape/ops/vision/correlation/problem.h>

namespace vt::detail {
namespace {

// y[n, (u, v), i, j] = scale * sum over channels c, and pixels (r, s) of the kernel at (i, j), of
//                      a[n, c, r, s] * b[n, c, r + shift(u), s + shift(v)],
// or of the absolute difference. Both maps are zero outside.
struct CorrelationFormula {
  CorrelationProblem p;
  VT_HD void operator()(Output& y, const Input* in) const {
    const auto [n, displacement, i, j, _] = y.at;
    const Sliding::Axis &down = p.window.axes[1], &across = p.window.axes[2];
    const int64_t du = p.rows.shift(displacement / p.columns.count);
    const int64_t dv = p.columns.shift(displacement % p.columns.count);
    for (int64_t tap = 0; tap < down.kernel * across.kernel; ++tap) {
      const int64_t r = i * down.stride - down.padding + tap / across.kernel * down.dilation;
      const int64_t s = j * across.stride - across.padding + tap % across.kernel * across.dilation;
      for (int64_t c = 0; c < p.channels; ++c) {
        const Entry a = in[0](n, c, r, s), b = in[1](n, c, r + du, s + dv);
        if (!p.multiply) {
          const int sign = a.value > b.value ? 1 : a.value < b.value ? -1 : 0;
          y.add(a, sign * p.scale);
          y.add(b, -sign * p.scale);
        } else if (a.place >= 0 && b.place >= 0) {
          y.add(a, b, p.scale);
        }
      }
    }
  }
};

}  // namespace

Tensor correlation_reference(std::string_view op, const CorrelationProblem& p, const Tensor& a,
                             const Tensor& b) {
  return by_reference(op, CorrelationFormula{p}, p.output_shape(), {a, b});
}

}  // namespace vt::detail
