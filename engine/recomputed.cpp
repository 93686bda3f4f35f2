#include <vistape/engine/tape.h>
#include <vistape/tensor/backend/copy.h>
#include <vistape/tensor/random.h>

namespace vt {
namespace {

// Tensors, each with values that it once had.
using Snapshot = std::vector<std::pair<Tensor, Tensor>>;

// Notes what a function changes, such as a generator or running statistics, as it was before.
struct SideEffects : detail::AccessHook {
  void on_access(const detail::TensorState& x, detail::Access access) override {
    if (access != detail::Access::write || x.storage->created > began || x.storage->written > began)
      return;
    const Tensor same(std::make_shared<detail::TensorState>(
        detail::TensorState{x.storage, x.shape, x.dtype, x.layout}));
    before.emplace_back(same, detail::copied(same));
  }
  int64_t began = detail::next_tick();
  Snapshot before;
};

// Returns what undoes it.
Snapshot restore(const Snapshot& snapshot) {
  Snapshot replaced;
  for (const auto& [tensor, values] : snapshot) {
    tensor.mutable_bytes();  // Claims it, so that reading it is not taken for misuse.
    replaced.emplace_back(tensor, detail::copied(tensor));
    tensor.copy_from(values);
  }
  return replaced;
}

void run_again(const TensorFunction& function, std::vector<Tensor> leaves, const Tensor& dy,
               Gradients& grads) {
  for (int i = 0; i < std::ssize(leaves); ++i)
    if (grads.needed(i)) leaves[i] = detach(leaves[i]).set_requires_grad();
  Graph inner;
  // A stand-in for the result, so that the result itself is freed at once.
  const Tensor root = record("recomputed", {function(leaves)}, empty({}, dy.options()),
                             [&dy](const Tensor&, Gradients& seed) { seed.add(0, dy); });
  if (detail::newest_tape().leads_to(root)) inner.backward(root);
  for (int i = 0; i < std::ssize(leaves); ++i)
    if (grads.needed(i) && leaves[i].grad().defined()) grads.add(i, leaves[i].grad());
}

}  // namespace

Tensor recomputed(const TensorFunction& function, const std::vector<Tensor>& inputs) {
  if (!will_record(inputs)) return function(inputs);
  // A generator that the function made would have no earlier state to go back to.
  for (const Tensor& input : inputs)
    if (input.defined()) default_generator(input.device());
  Snapshot before;
  const Tensor output = [&] {
    const NoGrad pause;
    SideEffects effects;
    Tensor result = function(inputs);
    before = std::move(effects.before);
    return result;
  }();
  return record("recomputed", inputs, output, [=](const Tensor& dy, Gradients& grads) {
    const Snapshot latest = restore(before);
    run_again(function, inputs, dy, grads);
    for (const auto& [tensor, values] : latest) tensor.copy_from(values);
  });
}

}  // namespace vt
