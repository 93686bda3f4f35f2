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

// A gather, since even a weight of zero would spread a neighbour's NaN. `last` is the far corner.
Tensor nearest_pixels(const Tensor& x, const Tensor& places, const Tensor& last,
                      WarpPadding padding) {
  const Tensor wanted = round(places), inside = minimum(where(wanted > 0, wanted, 0), last);
  const Shape flat = x.shape().sub(0, 2).followed_by(places.shape().sub(2).numel());
  const std::vector<Tensor> at = split(to(reshape(inside, flat.with(1, 2)), DType::i64), 2, 1);
  const Tensor pixels = reshape(to(x, Layout::channels_last), flat.with(2, x.size(2) * x.size(3)));
  const Tensor y = detail::picked("grid_sample", pixels, 2, at[1] * x.size(3) + at[0], flat);
  const Tensor moved = sum(abs(wanted - inside), 1, true), is_number = equal(moved, moved);
  return to(where(padding == WarpPadding::zeros ? equal(moved, 0) : is_number,
                  reshape(y, places.shape().with(1, x.size(1))), where(is_number, 0.0, NAN)),
            x.options(Layout::channels_last));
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
  require_image_and_flow(kOp, x, places, 2);
  if (options.mode == Interpolation::nearest)
    return nearest_pixels(x, places, size - 1, options.padding);
  // As in PyTorch, the border itself counts as outside, where nothing changes.
  if (options.padding == WarpPadding::border) places = where(places > 0, places, detach(places));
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
