#include <vistape/engine/graph.h>

namespace vt {

Tensor recomputed(const TensorFunction& function, const std::vector<Tensor>& inputs) {
  if (!will_record(inputs)) return function(inputs);
  const Tensor output = [&] {
    const NoGrad pause;
    return function(inputs);
  }();
  return record(
      "recomputed", inputs, output, [function, inputs](const Tensor& dy, Gradients& grads) {
        std::vector<Tensor> leaves = inputs;
        for (int i = 0; i < std::ssize(leaves); ++i) {
          if (grads.needed(i)) leaves[i] = detach(leaves[i]).set_requires_grad();
        }
        Graph inner;
        // A stand-in for the result, so that the result itself is freed at once.
        const Tensor root = record("recomputed", {function(leaves)}, empty({}, dy.options()),
                                   [&dy](const Tensor&, Gradients& seed) { seed.add(0, dy); });
        if (root.requires_grad()) inner.backward(root);
        for (int i = 0; i < std::ssize(leaves); ++i) {
          if (grads.needed(i) && leaves[i].grad().defined()) grads.add(i, leaves[i].grad());
        }
      });
}

}  // namespace vt
