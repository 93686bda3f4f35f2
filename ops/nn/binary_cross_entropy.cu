#include <vistape/ops/ops.h>
#include <vistape/ops/pointwise.h>
#include <vistape/ops/support/op.h>

namespace vt {
namespace {

struct Surprise {
  bool from_logits;
  template <class T>
  VT_HD T operator()(T x, T truth, T is_valid) const {
    if (is_valid == 0) return 0;
    if (from_logits) return truth * softplus(-x) + (1 - truth) * softplus(x);
    return -truth * maximum(log(x), -100) - (1 - truth) * maximum(log1p(-x), -100);
  }
};

Tensor mean_surprise(std::string_view op, bool from_logits, const Tensor& x, const Tensor& truth,
                     const Tensor& mask) {
  const DType dtype = compute_dtype(float_inputs(op, {x}));
  require_same_device(op, {x, truth, mask});
  require(x.shape() == truth.shape(), op, "prediction and truth must have one shape, got ",
          x.shape(), " and ", truth.shape());
  Tensor valid = isfinite(truth);
  if (mask.defined()) {
    require(mask.rank() == x.rank() && detail::broadcasts_to(mask.shape(), x.shape()), op,
            "the mask must have as many axes as, and broadcast to, ", x.shape(), ", got ",
            mask.shape());
    valid = valid & mask;
  }
  const Tensor total = sum(pointwise(op, Surprise{from_logits}, to(x, dtype), truth, valid));
  return total / mean_divisor(sum(valid), dtype);
}

}  // namespace

Tensor binary_cross_entropy(const Tensor& probability, const Tensor& truth, const Tensor& mask) {
  return mean_surprise("binary_cross_entropy", false, probability, truth, mask);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& truth,
                                        const Tensor& mask) {
  return mean_surprise("binary_cross_entropy_with_logits", true, logits, truth, mask);
}

}  // namespace vt
