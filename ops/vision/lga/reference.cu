#include <vistape/ops/support/reference.h>
#include <vistape/ops/vision/lga/problem.h>

namespace vt::detail {
namespace {

// y[n, d, i, j] = sum over e from -1 to 1, and a and b from -radius to radius, of
//                 filters[n, tap(e, a, b), i, j] * x[n, d + e, i + a, j + b].
// A tap outside the volume reads x[n, d, i, j].
struct LgaFormula {
  int radius;
  VT_HD void operator()(Output& y, const Input* in) const {
    const auto [n, d, i, j, _] = y.at;
    const Input &x = in[0], &filters = in[1];
    int tap = 0;
    for (int e = -1; e <= 1; ++e) {
      for (int a = -radius; a <= radius; ++a) {
        for (int b = -radius; b <= radius; ++b) {
          const Entry neighbour = x(n, d + e, i + a, j + b);
          y.add(filters(n, tap++, i, j), neighbour.place >= 0 ? neighbour : x(n, d, i, j));
        }
      }
    }
  }
};

}  // namespace

Tensor lga_reference(const LgaVolume& v, const Tensor& x, const Tensor& filters) {
  const Shape shape = {v.count, v.depth, v.height, v.width};
  const Tensor y = by_reference("lga", LgaFormula{v.radius}, shape,
                                {reshape(x, shape), reshape(filters, shape.with(1, v.taps()))});
  return to(reshape(y, x.shape()), x.dtype());
}

}  // namespace vt::detail
