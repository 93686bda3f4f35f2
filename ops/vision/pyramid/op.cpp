#include <vistape/ops/layout.h>
#include <vistape/ops/support/op.h>
#include <vistape/ops/vision/pyramid/kernels.h>

namespace vt {
namespace {
constexpr std::string_view kPyramid = "CorrelationPyramid";
}

CorrelationPyramid::CorrelationPyramid(const Tensor& a, const Tensor& b,
                                       const CorrelationPyramidOptions& options) {
  const ProfileRange range(kPyramid);
  require_rank(kPyramid, "each input", a, 4, "[N, C, H, W]");
  require(a.shape() == b.shape() && a.size(1) > 0, kPyramid,
          "the inputs must have one shape, with channels; got ", a.shape(), " and ", b.shape());
  require(options.levels >= 1 && options.levels <= detail::kMostLevels && options.radius >= 0 &&
              options.radius <= 1024,
          kPyramid, "levels must be from 1 to ", detail::kMostLevels,
          " and radius from 0 to 1024, got ", options.levels, " and ", options.radius);
  places_ = a.shape().with(1, options.along_rows ? 1 : 2);
  result_ = a.options(detail::factor_dtype(kPyramid, a, b), Layout::channels_last);
  const TensorOptions wide = a.options(compute_dtype(result_.dtype), Layout::channels_last);
  look_up_ = mode().reference_kernels
                 ? detail::pyramid_reference(to(a, wide), to(b, wide), options)
                 : detail::pyramid_by_functors(to(a, wide), to(b, wide), options, result_.dtype);
}

Tensor CorrelationPyramid::operator()(const Tensor& places) const {
  const ProfileRange range("correlation_lookup");
  float_inputs(kPyramid, {places});
  require(places.shape() == places_ && places.device() == result_.device, kPyramid,
          "the places must be ", places_, " on ", result_.device, ", got ", places.shape(), " on ",
          places.device());
  return to(look_up_(to(places, compute_dtype(result_.dtype))), result_);
}

}  // namespace vt
