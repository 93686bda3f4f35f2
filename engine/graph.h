#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <vistape/tensor/hook.h>
#include <vistape/tensor/tensor.h>

namespace vt {
namespace detail {
struct Tape;
/// A living Graph, or with no tape, a NoGrad.
struct Recorder : Listed<Recorder> {
  Tape* tape = nullptr;
};
}  // namespace detail

/// The tape. While a Graph lives, ops on its thread that depend on a marked leaf are recorded in
/// it. An inner Graph is independent, and hides the outer one until it ends.
class Graph {
 public:
  Graph();
  ~Graph();

  /// Adds the gradient of a one-element `loss` to the grad() of each leaf that it depends on. This
  /// can be done once: it frees what the ops saved, and this Graph records no more.
  void backward(const Tensor& loss);
  /// The same from a tensor of any shape, given the gradient with respect to it.
  void backward(const Tensor& output, const Tensor& output_gradient);

  /// How many ops are waiting for backward.
  int64_t size() const;
  /// Call before backward, so that x.grad() afterwards holds the gradient of an intermediate.
  void retain_grad(const Tensor& x);

  /// The waiting ops, one a line, with their shapes and the bytes that each keeps for backward.
  /// Memory is counted at the first op that keeps it, and that of leaves not at all.
  std::string table() const;
  /// The same for Graphviz's dot.
  std::string graphviz() const;

 private:
  std::unique_ptr<detail::Tape> tape_;
  detail::Recorder recorder_;
};

/// Pauses recording while it lives.
class NoGrad {
  detail::Recorder recorder_;
};

/// Where a backward closure puts its results. `input` counts the tensors given to record().
class Gradients {
 public:
  Gradients(detail::Tape& tape, std::string_view op, const std::vector<int64_t>& slots)
      : tape_(tape), op_(op), slots_(slots) {}

  /// Whether anything uses this input's gradient. Skip the work if not.
  bool needed(int input) const;
  /// Adds a gradient of the input's shape and device, in any float dtype and layout. Does nothing
  /// if it is not needed.
  void add(int input, const Tensor& gradient);
  /// The sum so far (zeros at first), in the input's dtype, for a kernel to add to in place. If
  /// `wide`, that of a bf16 input is f32, and is rounded only when all ops have added theirs.
  Tensor buffer(int input, Layout layout = Layout::planar, bool wide = false);

 private:
  detail::Tape& tape_;
  std::string_view op_;
  const std::vector<int64_t>& slots_;
};

using Backward = std::function<void(const Tensor& output_gradient, Gradients& grads)>;
using BackwardOfMany =
    std::function<void(const std::vector<Tensor>& output_gradients, Gradients& grads)>;

/// Returns `output` as the result of an op on `inputs`, some of which may be undefined. If a Graph
/// is recording and an input needs a gradient, `backward` is kept, to be called at most once.
Tensor record(std::string_view op, const std::vector<Tensor>& inputs, const Tensor& output,
              Backward backward);

/// For several results. One that the loss does not use gets a gradient of zeros, and one of an
/// integer dtype an undefined gradient.
std::vector<Tensor> record_many(std::string_view op, const std::vector<Tensor>& inputs,
                                std::vector<Tensor> outputs, BackwardOfMany backward);

/// Whether record() would keep an op on these inputs; if not, there is no need to save anything.
bool will_record(const std::vector<Tensor>& inputs);

namespace detail {
/// `result`, marked so that backward refuses a loss that depends on `inputs` through it.
Tensor without_gradient(Tensor result, const std::vector<Tensor>& inputs);
}  // namespace detail

using TensorFunction = std::function<Tensor(const std::vector<Tensor>& inputs)>;

/// function(inputs), keeping only the inputs: backward runs the function again. Pass parameters as
/// inputs too. The second run draws the same random numbers, and leaves no change in any tensor.
Tensor recomputed(const TensorFunction& function, const std::vector<Tensor>& inputs);

}  // namespace vt
