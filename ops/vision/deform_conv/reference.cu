// y[n, o, p] = bias[o] + sum over channels c of o's group, and taps k, of
//     weight[o, c, k] * mask[n, g, k, p] * x[n, c](tap k of pixel p + offset[n, g, k, p]),
// where g is c's deformable group, and x is read between its pixels by linear interpolation.
#include <vistape/ops/arithmetic.h>
#include <vistape/ops/matmul.h>
#include <vistape/ops/support/position.h>
#include <vistape/ops/support/reference.h>
#include <vistape/ops/vision/deform_conv/kernels.h>

namespace vt::detail {
namespace {

// patches[n, c, k, p]: all of the formula after the weight. A 2-D map is a volume of depth 1, whose
// offset along that axis lies outside the tensor, and so is zero.
struct PatchFormula {
  Sliding window;
  VT_HD void operator()(Output& y, const Input* in) const {
    const auto [n, c, k, p, _] = y.at;
    const Input &x = in[0], &offset = in[1], &mask = in[2];
    const int64_t g = c / (x.size[1] / mask.size[1]);
    const Sliding::Origin origin = window.origin(p);
    Entry shift[3];
    int64_t low[3];
    double fraction[3];
    for (int64_t axis = 2, rest = k; axis >= 0; rest /= window.axes[axis--].kernel) {
      const Sliding::Axis& along = window.axes[axis];
      shift[axis] = offset(n, g, k, axis - (3 - window.rank), p);
      const Position<double> at(origin.at[axis] + rest % along.kernel * along.dilation,
                                shift[axis].value);
      if (at.is_nan()) return y.add(NAN);
      low[axis] = at.low;
      fraction[axis] = at.fraction;
    }
    for (int corner = 0; corner < 8; ++corner) {
      const int high[3] = {corner / 4, corner / 2 % 2, corner % 2};
      const Entry pixel = x(n, c, low[0] + high[0], low[1] + high[1], low[2] + high[2]);
      if (pixel.place < 0) continue;
      double w[3];
      for (int axis = 0; axis < 3; ++axis)
        w[axis] = high[axis] == 1 ? fraction[axis] : 1 - fraction[axis];
      y.add(pixel, mask(n, g, k, p), w[0] * w[1] * w[2]);
      for (int axis = 0; axis < 3; ++axis) {
        y.slope(shift[axis], (2 * high[axis] - 1) * w[(axis + 1) % 3] * w[(axis + 2) % 3] *
                                 pixel.value * mask(n, g, k, p).value);
      }
    }
  }
};

}  // namespace

Tensor deform_conv_reference(const ConvProblem& problem, const ConvInputs& in, const Tensor& offset,
                             const Tensor& mask) {
  const Sliding& window = problem.window;
  const int64_t n = window.batch, taps = window.taps(), pixels = window.out_pixels();
  const Shape per_tap = {n, offset.size(1) / taps / window.rank, taps, pixels};
  const Tensor patches = by_reference(
      "deform_conv", PatchFormula{window}, {n, problem.in_channels, taps, pixels},
      {reshape(in.x,
               {n, problem.in_channels, window.axes[0].in, window.axes[1].in, window.axes[2].in}),
       reshape(offset, per_tap.with(3, window.rank).followed_by(pixels)),
       mask.defined() ? reshape(mask, per_tap) : ones(per_tap, offset.options())});
  const int64_t depth = problem.in_channels / problem.groups * taps;
  const Tensor y = matmul(reshape(to(in.weight, DType::f64), {problem.groups, -1, depth}),
                          reshape(patches, {n, problem.groups, depth, pixels}));
  return reshape(in.bias.defined() ? y + reshape(in.bias, {problem.groups, -1, 1}) : y,
                 problem.output_shape());
}

}  // namespace vt::detail
