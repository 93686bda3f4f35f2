#include <vistape/ops/support/packing.h>
#include <vistape/ops/vision/sample/gaussian.h>
#include <vistape/ops/vision/sample/kernels.h>

namespace vt {
namespace {

constexpr std::string_view kResample = "resample2d";

Tensor resampled(const detail::GaussianRule& rule, const Tensor& x, const Tensor& flow) {
  const Shape shape = flow.shape().with(1, x.size(1));
  const auto gather = [&](const Tensor& image) {
    return gather_taps(kResample, rule, image, shape,
                       {.taps = int64_t{rule.blocks()} * rule.blocks()}, per_pixel<3>(flow));
  };
  if constexpr (detail::kWithCuda) {
    if (detail::gathered_gradient_pays(rule, x, shape)) {
      const Tensor y = gather(detach(x));
      return record(kResample, {x, y}, y,
                    [rule, flow, image = x.shape()](const Tensor& dy, Gradients& grads) {
                      if (grads.needed(0))
                        detail::gather_gradient_cuda(rule, image, flow, dy, grads);
                      grads.add(1, dy);
                    });
    }
  }
  return gather(x);
}

}  // namespace

Tensor resample2d(const Tensor& x, const Tensor& flow, const Resample2dOptions& options) {
  const ProfileRange range(kResample);
  require_option(kResample, "kernel_size", options.kernel_size, 2);
  require_option(kResample, "dilation", options.dilation, 1);
  require(options.kernel_size % 2 == 0, kResample, "kernel_size must be even, got ",
          options.kernel_size);
  const double sigma = options.sigma.value_or(0);
  require(sigma >= 0, kResample, "sigma must not be negative, got ", sigma);
  detail::require_image_and_flow(kResample, x, flow, options.sigma ? 2 : 3);
  if (mode().reference_kernels)
    return to(detail::resample2d_reference(x, flow, options), x.options(Layout::channels_last));

  const TensorOptions exact = x.options(compute_dtype(x.dtype()), Layout::channels_last);
  const Tensor with_sigma =
      options.sigma ? concat({flow, full(flow.shape().with(1, 1), sigma, exact)}, 1) : flow;
  // The copies pay for themselves with many cells and channels.
  const int64_t packed =
      detail::packed_size(x.device(), x.dtype(), x.size(1) + detail::shortfall(x.size(1), 4));
  const Tensor padded = packed < 2 * x.size(1) ? detail::fitted(x, 1, packed) : x;
  const detail::GaussianRule rule{int(options.kernel_size), int(options.dilation)};
  return detail::fitted(resampled(rule, padded, with_sigma), 1, x.size(1));
}

}  // namespace vt
