#include <cmath>

#include <vistape/ops/along.h>
#include <vistape/ops/arithmetic.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/loss.h>
#include <vistape/ops/reduce.h>
#include <vistape/ops/softmax.h>
#include <vistape/ops/unary.h>
#include <vistape/tensor/index_guard.h>

namespace vt {
namespace {

// The distribution that the labels stand for.
template <class T>
struct Targets {
  detail::Along along;
  const int64_t* labels;
  IndexGuard guard;
  T smoothing;
  T* targets;
  VT_HD void operator()(int64_t line, Lanes lanes) const {
    guard.admits(labels[line], along.length);
    const T everywhere = smoothing / T(along.length);
    for (const int64_t i : lanes) {
      targets[along.start(line) + i * along.step] =
          everywhere + (i == labels[line] ? 1 - smoothing : 0);
    }
  }
};

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const Tensor& mask,
                     double label_smoothing) {
  constexpr std::string_view kOp = "cross_entropy";
  const DType dtype = compute_dtype(detail::float_inputs(kOp, {logits}));
  require_same_device(kOp, {logits, labels, mask});
  require(logits.rank() >= 2 && logits.size(1) > 0, kOp, "logits must be [N, classes, ...], got ",
          logits.shape());
  const Shape samples = logits.shape().sub(0, 1).followed_by(logits.shape().sub(2));
  require(!is_float(labels.dtype()), kOp, "labels must be integers, got ", labels.dtype());
  detail::require_shape(kOp, "labels", labels, samples);
  detail::require_shape(kOp, "the mask", mask, samples);
  require(label_smoothing >= 0 && label_smoothing <= 1, kOp,
          "label_smoothing must be from 0 to 1, got ", label_smoothing);

  const Tensor classes = to(mask.defined() ? where(mask, labels, 0) : labels, DType::i64);
  const Tensor targets = empty(logits.shape(), logits.options(dtype, logits.layout()));
  const detail::Along along(targets, 1);
  const IndexGuard guard("cross_entropy", logits.device());
  const auto fill = [&]<class T>(T smoothing) {
    launch_rows(logits.device(), along.rows(1),
                Targets<T>{along, classes.data<int64_t>(), guard, smoothing,
                           targets.mutable_data<T>(targets.layout())});
  };
  dtype == DType::f64 ? fill(label_smoothing) : fill(static_cast<float>(label_smoothing));
  guard.check();

  // where() keeps a logit of minus infinity in a class with no weight from making NaN.
  const Tensor scores = to(mask.defined() ? where(unsqueeze(mask, 1), logits, 0) : logits, dtype);
  const Tensor losses = -sum(where(targets, log_softmax(scores, 1), 0) * targets, 1);
  if (!mask.defined()) return sum(losses) / std::max<int64_t>(1, losses.numel());
  return sum(where(mask, losses, 0)) / clamp(sum(to(not_equal(mask, 0), dtype)), 1, INFINITY);
}

}  // namespace vt
