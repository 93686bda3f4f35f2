#pragma once

#include <string>

#include <vistape/engine/graph.h>

// What a Graph holds.
namespace vt::detail {

inline constexpr int64_t kNoSlot = -1;

/// One value's place on the tape, and the sum of its gradients so far.
struct Slot {
  Shape shape;
  TensorOptions options;
  Tensor leaf = {};
  Tensor gradient = {};
  Tensor retainer = {};  ///< An intermediate that wants its gradient kept.
};

struct Node {
  std::string op;
  int64_t version;
  BackwardOfMany backward;
  std::vector<int64_t> inputs = {};
  std::vector<int64_t> outputs = {};
  /// Of the tensors that are defined; only for showing.
  std::vector<Shape> input_shapes = {};
  std::vector<Shape> output_shapes = {};
  bool runs_aside = false;
};

struct Tape {
  int64_t id;
  bool spent = false;
  std::vector<Slot> slots = {};
  std::vector<Node> nodes = {};
  std::vector<std::pair<int, Tensor>> lent = {};  ///< The running closure's buffers, by input.

  int64_t new_slot(const Tensor& value, const Tensor& leaf = {});
  int64_t slot_of(std::string_view op, const Tensor& input);
};

/// For anomaly detection: throw unless the last node's outputs, or a gradient, are finite.
void require_finite_outputs(const Tape& tape, const std::vector<Tensor>& inputs,
                            const std::vector<Tensor>& outputs);
void require_finite_gradient(std::string_view op, int input, const Tensor& gradient);

}  // namespace vt::detail
