#include <vistape/engine/capture.h>
#include <vistape/engine/graph.h>
#include <vistape/models/model.h>
#include <vistape/models/support/maps.h>
#include <vistape/ops/layout.h>

namespace vt {

Framing Model::framing() const {
  if (!info_.options.contains("image_size")) return {};
  const auto height = static_cast<int64_t>(info_.options.at("image_size"));
  const auto width = static_cast<int64_t>(info_.options.at("image_width"));
  return {height, width > 0 ? width : height, info_.options.at("crop_share")};
}

int64_t Model::max_disparity() const {
  if (!info_.options.contains("max_disparity")) return 0;
  return std::max<int64_t>(info_.options.at("max_disparity"), detail::least_disparity_range);
}

std::vector<Tensor> Model::run(const Tensor& first, const Tensor& second) const {
  require(first.rank() == 4 && first.size(1) == 3 && first.numel() > 0, info_.name,
          "images must be [N, 3, H, W], got ", first.shape());
  require(second.defined() == (info_.task != Task::classes), info_.name,
          second.defined() ? "takes one image" : "takes two images");
  const auto ready = [&](const Tensor& image) {
    require(image.shape() == first.shape(), info_.name, "the two images must have one size, got ",
            first.shape(), " and ", image.shape());
    require(image.device() == device(), info_.name, "the model is on ", device(),
            " and an image on ", image.device(), "; move it with to(x, device)");
    return prepared(detail::unit_range(info_.name, image,
                                       image.options(options().dtype, Layout::channels_last)));
  };
  Tensor other;
  if (second.defined()) side_by_side([&] { other = ready(second); });
  return outputs(ready(first), other);
}

Tensor Model::operator()(const Tensor& first, const Tensor& second) const {
  const Tensor result = result_of(run(first, second));
  return info_.task == Task::classes ? result
                                     : detail::cropped(result, first.size(2), first.size(3));
}

Tensor Model::predict(const Tensor& first, const Tensor& second) const {
  const Evaluating evaluating(*this);
  const NoGrad pause;
  detail::require_unit_range({first, second});
  const detail::Override sparing(detail::spares_memory, true);
  return (*this)(to(first, device()), second.defined() ? to(second, device()) : second);
}

Tensor Model::loss(const Batch& batch) const {
  const std::vector<Tensor> results = run(batch.first, batch.second);
  const Shape expected = detail::truth_shape(info_.task, batch.first.shape());
  require(batch.truth.shape() == expected, info_.name, "the truth must have shape ", expected,
          ", got ", batch.truth.shape());
  return loss_of(results, batch.truth);
}

}  // namespace vt
