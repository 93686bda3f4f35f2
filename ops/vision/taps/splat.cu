// Splatting is the transpose of a warp: the same rule, in the scatter form.
#include <vistape/core.h>
#include <vistape/ops/splat.h>

namespace vt {
namespace {

struct SplatRule {
  VT_HD auto operator()(Tap tap, auto dx, auto dy, auto weight) const {
    return weight * tap.map(linear_at(dy, tap.y), linear_at(dx, tap.x));
  }
};

Tensor splatted(std::string_view op, const Tensor& x, const Tensor& flow, const Tensor& weight) {
  require_rank(op, "the image", x, 4, "[N, C, H, W]");
  require_rank(op, "the flow", flow, 4, "[N, 2, H, W]");
  require_shape(op, "the flow", flow, x.shape().with(1, 2));
  require_shape(op, "the weight or metric", weight, x.shape().with(1, 1));
  return scatter_taps(op, SplatRule{}, x, x.shape(), {}, per_pixel<2>(flow),
                      per_pixel(weight.defined() ? weight : ones({1, 1}, flow.options())));
}

}  // namespace

Tensor forward_warp(const Tensor& x, const Tensor& flow, const Tensor& weight) {
  return splatted("forward_warp", x, flow, weight);
}

Tensor softmax_splat(const Tensor& x, const Tensor& flow, const Tensor& metric, SplatMode mode) {
  constexpr std::string_view kOp = "softmax_splat";
  const ProfileRange range(kOp);
  require(metric.defined() == (mode >= SplatMode::linear), kOp,
          "the linear and softmax modes need a metric, and the others take none");
  const DType exact = compute_dtype(float_inputs(kOp, {x, flow, metric}));
  const Tensor weight = mode == SplatMode::softmax ? exp(to(metric, exact)) : metric;
  if (mode == SplatMode::sum) return splatted(kOp, x, flow, {});
  // Where little lands, the two sums' gradients are large and cancel, which bf16 would spoil.
  const Tensor sums = splatted(kOp, to(x, compute_dtype(x.dtype())), flow, weight);
  const Tensor totals = splatted(kOp, ones(x.shape().with(1, 1), sums.options()), flow, weight);
  return to(sums / (totals + 1e-7), x.dtype());
}

}  // namespace vt
