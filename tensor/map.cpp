#include <vistape/tensor/map.h>

namespace vt::detail {

MapPlan plan_map(std::string_view op, std::vector<Tensor> inputs, bool keep_strided) {
  require_same_device(op, inputs);
  MapPlan plan{{}, inputs[0].shape(), inputs[0].options()};
  for (const Tensor& input : inputs) {
    plan.shape = broadcast_shapes(op, plan.shape, input.shape());
    plan.options.dtype = std::max(plan.options.dtype, input.dtype());
  }
  if (!is_float(plan.options.dtype)) plan.options.dtype = DType::f32;

  const auto leader =
      std::max_element(inputs.begin(), inputs.end(), [](const auto& a, const auto& b) {
        return std::pair(a.rank(), a.numel()) < std::pair(b.rank(), b.numel());
      });
  const Layout layout = plan.options.layout = leader->layout();

  for (Tensor& input : inputs) {
    input = converted(input, plan.options.dtype);
    if (input.shape() == plan.shape) {
      input = converted(input, layout);
    } else if (keep_strided) {
      plan.aligned = false;
    } else {
      input = gathered(input, View::of(input).broadcast_to(plan.shape), layout);
    }
  }
  plan.inputs = std::move(inputs);
  return plan;
}

int column_width(const std::vector<View>& views, const TensorOptions& options) {
  if (!may_tune(options.device, options.dtype)) return 1;
  const int width = static_cast<int>(16 / size_of(options.dtype));
  for (const View& view : views) {
    if (view.strides[-1] == 0) continue;
    if (view.strides[-1] != 1 || view.shape[-1] % width != 0) return 1;
    for (const int64_t stride : view.strides.sub(0, view.shape.rank() - 1))
      if (stride % width != 0) return 1;
  }
  return width;
}

}  // namespace vt::detail
