#include <vistape/ops/pointwise.h>
#include <vistape/ops/reduce.h>

namespace vt {

Tensor detail::recorded_map(std::string_view op, const std::vector<Tensor>& inputs,
                            const MapRun& forward, const MapRun& backward) {
  const MapPlan plan(op, inputs, true);
  const Tensor y = empty(plan.shape, plan.options);
  forward(plan, &y);
  return record(op, inputs, y, [plan, backward](const Tensor& dy, Gradients& grads) {
    std::vector<Tensor> dx(plan.inputs.size());
    for (int k = 0; k < std::ssize(dx); ++k)
      if (grads.needed(k)) dx[k] = empty(plan.shape, plan.options);
    MapPlan with_dy = plan;
    with_dy.inputs.insert(with_dy.inputs.begin(), converted(dy, plan.options));
    backward(with_dy, dx.data());
    for (int k = 0; k < std::ssize(dx); ++k)
      if (dx[k].defined()) grads.add(k, sum_to(dx[k], plan.inputs[k].shape()));
  });
}

}  // namespace vt
