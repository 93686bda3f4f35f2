#include <utility>

#include <vistape/engine/interop.h>
#include <vistape/engine/tape.h>

namespace vt {
namespace {

using detail::newest_tape;

// A Graph belongs to its thread and its scope, but its tape can move to another Graph.
struct Waiting {
  detail::Tape tape;
  std::vector<Tensor> leaves;
  Tensor root;
};

// Backward needs the output's place on the tape, but not its memory.
Tensor place_of(const Tensor& output) {
  if (detail::state_of(output).slot.tape == 0) return output;
  Tensor place = empty({0});
  detail::state_of(place).slot = detail::state_of(output).slot;
  detail::state_of(place).cut_from = detail::state_of(output).cut_from;
  return place;
}

std::vector<Tensor> gradients_of(Waiting waiting, const Tensor& output_gradient) {
  require(waiting.root.defined(), "vjp",
          "backward has already run and freed what it saved; call vjp again");
  Graph graph;
  newest_tape() = std::move(waiting.tape);
  if (newest_tape().leads_to(waiting.root)) graph.backward(waiting.root, output_gradient);
  std::vector<Tensor> gradients;
  for (const Tensor& leaf : waiting.leaves) {
    if (!leaf.defined() || !leaf.requires_grad())
      gradients.emplace_back();
    else
      gradients.push_back(leaf.grad().defined() ? leaf.grad()
                                                : zeros(leaf.shape(), leaf.options(leaf.layout())));
  }
  return gradients;
}

}  // namespace

Vjp vjp(const TensorFunction& function, const std::vector<Tensor>& inputs) {
  const auto waiting = std::make_shared<Waiting>();
  for (const Tensor& x : inputs)
    waiting->leaves.push_back(x.defined() ? detach(x).set_requires_grad(x.requires_grad()) : x);
  const Graph graph;
  const Tensor output = function(waiting->leaves);
  waiting->root = place_of(output);
  waiting->tape = std::move(newest_tape());
  return {detach(output), [waiting](const Tensor& output_gradient) {
            return gradients_of(std::exchange(*waiting, {}), output_gradient);
          }};
}

}  // namespace vt
