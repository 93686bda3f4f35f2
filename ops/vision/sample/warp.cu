#include <vistape/ops/layout.h>
#include <vistape/ops/taps.h>
#include <vistape/ops/vision/sample/kernels.h>

namespace vt {
namespace {

struct WarpRule {
  WarpPadding padding;
  VT_HD auto operator()(Tap tap, auto dx, auto dy) const {
    return tap.map(linear_at(dy, tap.y).padded(tap.map.height, padding),
                   linear_at(dx, tap.x).padded(tap.map.width, padding));
  }
};

}  // namespace

Tensor warp(const Tensor& x, const Tensor& flow, const WarpOptions& options) {
  detail::require_image_and_flow("warp", x, flow, 2);
  if (mode().reference_kernels)
    return to(detail::warp_reference(x, flow, options), x.options(Layout::channels_last));
  return gather_taps("warp", WarpRule{options.padding}, x, flow.shape().with(1, x.size(1)), {},
                     per_pixel<2>(flow));
}

}  // namespace vt
