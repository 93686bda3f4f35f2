#include <vistape/ops/layout.h>
#include <vistape/ops/support/op.h>
#include <vistape/ops/vision/volume/kernels.h>
#include <vistape/ops/volume.h>

namespace vt {
namespace {

Tensor cost_volume(std::string_view op, bool multiplies, const Tensor& left, const Tensor& right,
                   int64_t channels, int64_t disparities) {
  const ProfileRange range(op);
  require(left.shape() == right.shape(), op, "the inputs must have one shape, got ", left.shape(),
          " and ", right.shape());
  require_option(op, "disparities", disparities, 1);
  const TensorOptions options =
      left.options(float_inputs(op, {left, right}), Layout::channels_last);
  const Shape shape = {left.size(0), channels, disparities, left.size(2), left.size(3)};
  const auto kernel =
      mode().reference_kernels ? detail::volume_reference : detail::volume_by_functors;
  return to(kernel(op, multiplies, to(left, options), to(right, options), shape), options);
}

}  // namespace

Tensor correlation_volume(const Tensor& left, const Tensor& right, int64_t disparities,
                          int64_t groups) {
  constexpr std::string_view kOp = "correlation_volume";
  require_rank(kOp, "each input", left, 4, "[N, C, H, W]");
  require_option(kOp, "groups", groups, 1);
  require(left.size(1) > 0 && left.size(1) % groups == 0, kOp,
          "the channels must be a positive multiple of groups, got ", left.shape(), " in ", groups,
          " group(s)");
  return cost_volume(kOp, true, left, right, groups, disparities);
}

Tensor concat_volume(const Tensor& left, const Tensor& right, int64_t disparities) {
  require_rank("concat_volume", "each input", left, 4, "[N, C, H, W]");
  return cost_volume("concat_volume", false, left, right, 2 * left.size(1), disparities);
}

}  // namespace vt
