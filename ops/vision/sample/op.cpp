#include <vistape/ops/ops.h>
#include <vistape/ops/support/op.h>
#include <vistape/ops/vision/sample/kernels.h>

namespace vt {
namespace {

void require_image_and_flow(std::string_view op, const Tensor& image, const Tensor& flow,
                            int64_t flow_channels) {
  float_inputs(op, {image, flow});
  require_rank(op, "the image", image, 4, "[N, C, H, W]");
  require(flow.rank() == 4 && flow.size(0) == image.size(0) && flow.size(1) == flow_channels, op,
          "the flow must be [", image.size(0), ", ", flow_channels, ", H, W], holding ",
          flow_channels == 2 ? "(dx, dy)" : "(dx, dy, sigma) unless options.sigma is set", "; got ",
          flow.shape());
  require(std::min(image.size(2), image.size(3)) > 0 &&
              std::max(image.size(2), image.size(3)) < 1 << 29,
          op, "the image's sides must be from 1 to 2^29 - 1, got ", image.shape());
}

}  // namespace

Tensor warp(const Tensor& x, const Tensor& flow, const WarpOptions& options) {
  const ProfileRange range("warp");
  require_image_and_flow("warp", x, flow, 2);
  const auto kernel = mode().reference_kernels ? detail::warp_reference : detail::warp_by_functors;
  return to(kernel(x, flow, options), x.options(Layout::channels_last));
}

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
  constexpr std::string_view kOp = "grid_sample";
  const TensorOptions exact = x.options(compute_dtype(float_inputs(kOp, {x, grid})));
  require_rank(kOp, "the image", x, 4, "[N, C, H, W]");
  require(grid.rank() == 4 && grid.size(0) == x.size(0) && grid.size(3) == 2, kOp,
          "the grid must be [", x.size(0), ", H, W, 2], got ", grid.shape());
  const auto side = [&](int axis) {
    return full({1, 1, 1}, static_cast<double>(x.size(axis)), exact);
  };
  const Tensor size = concat({side(3), side(2)}, 0);
  Tensor places =
      permute(grid, {0, 3, 1, 2}) * ((size - options.align_corners) / 2) + (size - 1) / 2;
  if (options.mode == Interpolation::nearest) places = round(places);
  return warp(x, places - pixel_grid(grid.size(1), grid.size(2), exact), {options.padding});
}

Tensor resample2d(const Tensor& x, const Tensor& flow, const Resample2dOptions& options) {
  constexpr std::string_view kOp = "resample2d";
  const ProfileRange range(kOp);
  require_option(kOp, "kernel_size", options.kernel_size, 2);
  require_option(kOp, "dilation", options.dilation, 1);
  require(options.kernel_size % 2 == 0, kOp, "kernel_size must be even, got ", options.kernel_size);
  const double sigma = options.sigma.value_or(0);
  require(sigma >= 0, kOp, "sigma must not be negative, got ", sigma);
  require_image_and_flow(kOp, x, flow, options.sigma ? 2 : 3);
  const auto kernel =
      mode().reference_kernels ? detail::resample2d_reference : detail::resample2d_by_functors;
  return to(kernel(x, flow, options), x.options(Layout::channels_last));
}

}  // namespace vt
