#include <vistape/ops/arithmetic.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/nn/normalizer.h>
#include <vistape/ops/norm.h>

namespace vt {
namespace {

using namespace detail;
constexpr std::string_view kOp = "batch_norm";

// Both sums over all processes, divided by their rows.
Normalizer::Sums whole_means(const Ranks& ranks, const Normalizer::Sums& own, int64_t rows) {
  const int64_t channels = own.along.numel();
  const Tensor sums =
      concat({own.along, own.plain, full({1}, static_cast<double>(rows), own.along.options())}, 0);
  ranks.sum({sums});
  const Tensor means = sums / slice(sums, 0, 2 * channels);
  return {slice(means, 0, 0, channels), slice(means, 0, channels, 2 * channels)};
}

}  // namespace

Tensor batch_norm(const Tensor& input, const Tensor& weight, const Tensor& bias,
                  const Tensor& running_mean, const Tensor& running_var,
                  const BatchNormOptions& options) {
  const ProfileRange range(kOp);
  float_inputs(kOp, {input, weight, bias, running_mean, running_var, options.residual});
  require(input.rank() >= 2, kOp, "the input must be [N, C, ...], got ", input.shape());
  const int64_t channels = input.size(1);
  require(options.batches > 0 && input.size(0) % options.batches == 0, kOp, input.shape(),
          " does not hold ", options.batches, " equal batches");
  const int64_t batches = options.training ? options.batches : 1;
  const int64_t rows = input.shape().with(1, 1).numel() / batches;
  require_shape(kOp, "running_mean", running_mean, {channels});
  require_shape(kOp, "running_var", running_var, {channels});
  require(running_mean.defined() == running_var.defined() &&
              (options.training || running_mean.defined()),
          kOp, "running_mean and running_var go together, and evaluation needs them");
  require_shape(kOp, "the residual", options.residual, input.shape());
  const Ranks* ranks = options.training ? ranks_of_batch() : nullptr;
  require(rows > 1 || !options.training || ranks != nullptr, kOp,
          "training needs more than one value per channel, got ", input.shape());
  require(options.eps > 0, kOp, "eps must be positive, got ", options.eps);
  const Affine affine(kOp, input, channels, weight, bias);

  Normalizer normalizer{kOp,    channels_last(input), batches,    rows,
                        affine, options.activation,   options.eps};
  const std::vector<Tensor> inputs = {input, weight, bias, options.residual};
  const Tensor mean = converted(running_mean, compute_dtype(input.dtype()));
  const Tensor variance = converted(running_var, compute_dtype(input.dtype()));
  Normalizer::Running running = {};
  if (options.training) {
    running = {mean, variance, normalizer.measure(ranks), options.momentum};
  } else {
    // Training may move the running statistics before backward.
    const bool copies = will_record(inputs);
    normalizer.mean = copies ? copied(mean) : mean;
    normalizer.variance = copies ? copied(variance) : variance;
  }
  const Tensor y = normalizer.output(options.residual, running);
  if (running.mean.defined()) {
    running_mean.copy_from(mean);
    running_var.copy_from(variance);
  }
  // In evaluation, the statistics do not depend on x.
  const double share = options.training ? 1 / static_cast<double>(rows) : 0;
  return record(kOp, inputs, y, [=](const Tensor& dy, Gradients& grads) {
    normalizer.backward(dy, grads, [&](const Normalizer::Sums& own) {
      return ranks != nullptr ? whole_means(*ranks, own, rows)
                              : Normalizer::Sums{own.along, own.plain, share};
    });
  });
}

}  // namespace vt
