#include <vistape/tensor/map.h>

namespace vt::detail {

MapPlan::MapPlan(std::string_view op, std::vector<Tensor> given, bool keep_strided, bool keep_i64)
    : inputs(std::move(given)), shape(inputs[0].shape()), options(inputs[0].options()) {
  require_same_device(op, inputs);
  for (const Tensor& input : inputs) {
    shape = broadcast_shapes(op, shape, input.shape());
    options.dtype = std::max(options.dtype, input.dtype());
  }
  if (!is_float(options.dtype) && !keep_i64) options.dtype = DType::f32;

  const auto leader =
      std::max_element(inputs.begin(), inputs.end(), [](const auto& a, const auto& b) {
        return std::pair(a.rank(), a.numel()) < std::pair(b.rank(), b.numel());
      });
  options.layout = leader->layout();

  for (Tensor& input : inputs) {
    input = converted(input, options.dtype);
    if (input.shape() == shape) {
      input = converted(input, options.layout);
    } else if (keep_strided) {
      aligned = false;
    } else {
      input = gathered(input, View::of(input).broadcast_to(shape), options.layout);
    }
  }
}

std::vector<View> MapPlan::views() const {
  std::vector<View> all = {{shape, strides_of(shape, options.layout)}};
  for (const Tensor& input : inputs) all.push_back(View::of(input).broadcast_to(shape));
  return simplified(all);
}

}  // namespace vt::detail
