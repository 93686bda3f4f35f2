#include "estimator.h"

#include <cmath>

#include <vistape/data/field.h>
#include <vistape/data/image.h>
#include <vistape/data/loading/frame.h>
#include <vistape/data/pictures.h>
#include <vistape/ops/ops.h>

namespace vt::cli {

Tensor Estimator::operator()(const detail::StoredSample& pair) {
  const Ints size = {pair.first.rows, pair.first.columns};
  Ints working;
  for (const int64_t side : size)
    working.push_back(std::max<int64_t>(1, std::llround(static_cast<double>(side) * factor_)));
  const auto scaled = [&](const detail::Raster& image) {
    Tensor there = unsqueeze(detail::colours_on(model_.device(), image), 0);
    if (working == size) return there;
    // Means over areas, since interpolation would alias fine texture differently in the two views.
    return factor_ < 1 ? adaptive_avg_pool(there, working) : resize(there, working);
  };
  Tensor field = predictor_(scaled(pair.first), scaled(pair.second));
  require(min(isfinite(field)).item() != 0, "predict", "the model's output is not finite");
  if (!is_flow()) check_range(field);
  if (working != size) {
    field = is_flow() ? resize_flow(field, size)
                      : squeeze(resize(unsqueeze(field, 1), size), 1) * size[1] / working[1];
  }
  return to(squeeze(field, 0), Device::cpu());
}

void Estimator::check_range(const Tensor& disparity) {
  if (has_warned_) return;
  const double range = model_.info().options.at("max_disparity");
  const double share = mean(to(disparity > 0.9 * range, DType::f32)).item();
  has_warned_ = share > 0.02;
  if (!has_warned_) return;
  detail::warn(
      "predict",
      detail::text(
          std::round(100 * share), " % of the disparities are near the end of the range, ",
          range / factor_,
          " pixels, and nearer things will be wrong; raise --max-disparity, or lower --resize"));
}

void Estimator::write(const Path& path, const Tensor& field) const {
  is_flow() ? write_flow(path, field) : write_disparity(path, field);
}

void Estimator::draw(const Path& path, const Tensor& field, double full_scale) const {
  write_image(path, (is_flow() ? flow_picture : disparity_picture)(field, full_scale));
}

}  // namespace vt::cli
