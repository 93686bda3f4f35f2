#include <cmath>

#include <vistape/ops/ops.h>
#include <vistape/ops/support/op.h>
#include <vistape/tensor/index_guard.h>

namespace vt {
namespace {

struct CheckLabels {
  const int64_t* labels;
  int64_t classes;
  IndexGuard guard;
  VT_HD void operator()(int64_t i) const { guard.admits(labels[i], classes); }
};

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const Tensor& mask,
                     double label_smoothing) {
  constexpr std::string_view kOp = "cross_entropy";
  const DType dtype = compute_dtype(float_inputs(kOp, {logits}));
  require_same_device(kOp, {logits, labels, mask});
  require(logits.rank() >= 2 && logits.size(1) > 0, kOp, "logits must be [N, classes, ...], got ",
          logits.shape());
  const Shape samples = logits.shape().sub(0, 1).followed_by(logits.shape().sub(2));
  require(!is_float(labels.dtype()), kOp, "labels must be integers, got ", labels.dtype());
  require_shape(kOp, "labels", labels, samples);
  require_shape(kOp, "the mask", mask, samples);
  require(label_smoothing >= 0 && label_smoothing <= 1, kOp,
          "label_smoothing must be from 0 to 1, got ", label_smoothing);

  const Tensor classes = to(mask.defined() ? where(mask, labels, 0) : labels, DType::i64);
  const int64_t count = logits.size(1);
  const IndexGuard guard("cross_entropy", logits.device());
  launch(logits.device(), classes.numel(), CheckLabels{classes.data<int64_t>(), count, guard});
  guard.check();
  const Shape along_classes = Shape{count, 1, 1, 1, 1, 1, 1}.sub(0, logits.rank() - 1);
  const Tensor is_label =
      equal(unsqueeze(classes, 1), reshape(arange(count, classes.options()), along_classes));
  const Tensor targets = to(is_label, dtype) * (1 - label_smoothing) + label_smoothing / count;

  // where() keeps a logit of minus infinity in a class with no weight from making NaN.
  const Tensor scores = to(mask.defined() ? where(unsqueeze(mask, 1), logits, 0) : logits, dtype);
  const Tensor losses = -sum(where(targets, log_softmax(scores, 1), 0) * targets, 1);
  if (!mask.defined()) return sum(losses) / std::max<int64_t>(1, losses.numel());
  return sum(where(mask, losses, 0)) / mean_divisor(sum(to(not_equal(mask, 0), dtype)), dtype);
}

}  // namespace vt
