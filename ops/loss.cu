#include <vistape/ops/loss.h>

#include <cmath>

#include <vistape/engine/graph.h>
#include <vistape/ops/along.h>
#include <vistape/ops/arithmetic.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/reduce.h>
#include <vistape/ops/softmax.h>
#include <vistape/ops/unary.h>
#include <vistape/tensor/index_guard.h>
#include <vistape/tensor/map.h>

namespace vt {
namespace {

struct SmoothL1 {
  double beta;
  template <class T>
  VT_HD T operator()(T error) const {
    return std::abs(error) < T(beta) ? error * error / T(2 * beta) : std::abs(error) - T(beta / 2);
  }
};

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

struct MaskedError {
  Tensor error;  // Zero where invalid.
  Tensor valid;
};

MaskedError masked_error(std::string_view op, const Tensor& prediction, const Tensor& truth,
                         const Tensor& mask, bool per_pixel) {
  const DType dtype = compute_dtype(detail::float_inputs(op, {prediction, truth}));
  require_same_device(op, {prediction, mask});
  require(prediction.shape() == truth.shape(), op, "prediction and truth must have one shape, got ",
          prediction.shape(), " and ", truth.shape());
  Tensor valid = isfinite(per_pixel ? sum(detach(truth), 1, true) : truth);
  if (mask.defined()) {
    require(mask.rank() == valid.rank() && detail::broadcasts_to(mask.shape(), valid.shape()), op,
            "the mask must have as many axes as, and broadcast to, ", valid.shape(), ", got ",
            mask.shape());
    valid = valid & mask;
  }
  valid = to(valid, dtype);
  // One op, so that the NaN of unknown truth is never a recorded value.
  const Tensor error = where(valid, to(detach(prediction), dtype) - detach(truth), 0);
  return {record(op, {prediction, truth}, error,
                 [valid](const Tensor& dy, Gradients& grads) {
                   const Tensor slope = where(valid, dy, 0);
                   grads.add(0, slope);
                   if (grads.needed(1)) grads.add(1, -slope);
                 }),
          valid};
}

Tensor mean_over_valid(const Tensor& losses, const Tensor& valid) {
  return sum(losses) / clamp(sum(valid), 1, INFINITY);
}

}  // namespace

Tensor l1_loss(const Tensor& prediction, const Tensor& truth, const Tensor& mask) {
  const auto [error, valid] = masked_error("l1_loss", prediction, truth, mask, false);
  return mean_over_valid(abs(error), valid);
}

Tensor mse_loss(const Tensor& prediction, const Tensor& truth, const Tensor& mask) {
  const auto [error, valid] = masked_error("mse_loss", prediction, truth, mask, false);
  return mean_over_valid(square(error), valid);
}

Tensor smooth_l1_loss(const Tensor& prediction, const Tensor& truth, const Tensor& mask,
                      double beta) {
  require(beta > 0, "smooth_l1_loss", "beta must be positive, got ", beta, "; use l1_loss for 0");
  const MaskedError masked = masked_error("smooth_l1_loss", prediction, truth, mask, false);
  const Tensor losses = record("smooth_l1_loss", {masked.error}, map(SmoothL1{beta}, masked.error),
                               [error = masked.error, beta](const Tensor& dy, Gradients& grads) {
                                 grads.add(0, dy * clamp(error / beta, -1, 1));
                               });
  return mean_over_valid(losses, masked.valid);
}

Tensor endpoint_error(const Tensor& prediction, const Tensor& truth, const Tensor& mask) {
  detail::require_rank("endpoint_error", "the prediction", prediction, 4, "[N, C, H, W]");
  const Tensor pixels = mask.defined() && mask.rank() == 3 ? unsqueeze(mask, 1) : mask;
  const auto [error, valid] = masked_error("endpoint_error", prediction, truth, pixels, true);
  return mean_over_valid(norm(error, 1, true), valid);
}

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
  return mean_over_valid(where(mask, losses, 0), to(not_equal(mask, 0), dtype));
}

}  // namespace vt
