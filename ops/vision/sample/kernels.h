#pragma once

#include <vistape/ops/checks.h>
#include <vistape/ops/sample.h>

namespace vt::detail {

inline void require_image_and_flow(std::string_view op, const Tensor& image, const Tensor& flow,
                                   int64_t flow_channels) {
  float_inputs(op, {image, flow});
  require_rank(op, "the image", image, 4, "[N, C, H, W]");
  require(flow.rank() == 4 && flow.size(0) == image.size(0) && flow.size(1) == flow_channels, op,
          "the flow must be [", image.size(0), ", ", flow_channels, ", H, W], holding ",
          flow_channels == 2 ? "(dx, dy)" : "(dx, dy, sigma) unless options.sigma is set", "; got ",
          flow.shape());
  require(image.size(2) > 0 && image.size(3) > 0, op, "the image has no pixels: ", image.shape());
}

Tensor warp_reference(const Tensor& x, const Tensor& flow, const WarpOptions& options);
Tensor resample2d_reference(const Tensor& x, const Tensor& flow, const Resample2dOptions& options);

}  // namespace vt::detail
