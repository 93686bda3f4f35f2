#pragma once

#include <string>
#include <unordered_map>

#include <vistape/engine/graph.h>
#include <vistape/tensor/mode.h>
#include <vistape/tensor/state.h>

// What a Graph holds.
namespace vt::detail {

inline constexpr int64_t kNoSlot = -1;

/// One value's place on the tape, and the sum of its gradients so far.
struct Slot {
  Shape shape;
  TensorOptions options;
  /// A leaf, or an intermediate that retains its gradient.
  Tensor owner = {};
  Tensor gradient = {};
  int64_t summed = 0;  ///< The tick at which the sum was last added to.
};

/// One op. It has all that its backward needs.
struct Node {
  std::string op;
  int64_t recorded;  ///< A tick.
  Mode mode;
  BackwardOfMany backward;
  std::vector<int64_t> inputs = {}, outputs = {};
  /// The leaves that no earlier op uses: backward is done with them after this node.
  std::vector<int64_t> new_leaves = {};
  /// Of the tensors that are defined; only for showing.
  std::vector<Shape> input_shapes = {}, output_shapes = {};
};

struct Tape {
  int64_t id = next_tick();
  int64_t last_recorded = id;
  bool is_spent = false;
  std::vector<Slot> slots;
  std::vector<Node> nodes;
  std::unordered_map<const TensorState*, int64_t> leaf_slots;
  /// What Gradients::buffer has given to the running closure, by input.
  std::vector<std::pair<int, Tensor>> open_buffers;

  bool has(const Tensor& x) const {
    return state_of(x).slot.tape == id || leaf_slots.contains(&state_of(x));
  }
  /// Whether a gradient should flow back from x, even if backward must refuse as part was dropped.
  bool leads_to(const Tensor& x) const { return x.requires_grad() || state_of(x).cut_from == id; }
  int64_t new_slot(const Tensor& value, const Tensor& owner = {});
  /// A leaf gets its one slot when it is first asked for.
  int64_t slot_of(std::string_view op, const Tensor& input);
};

/// That of the thread's innermost Graph, which no NoGrad may hide.
inline Tape& newest_tape() { return *Recorder::newest()->tape; }

/// The one way to watch a thread's tapes. Where a hook is given `work`, it must call it once.
struct TapeHook : Listed<TapeHook> {
  using Work = std::function<void()>;
  virtual ~TapeHook() = default;
  /// For each op, even one that no tape keeps.
  virtual void on_record(const Node&) {}
  virtual void around_node(const Node&, const Work& work) { work(); }
  /// The tape has all of the leaf's gradient, and `work` adds that to its grad().
  virtual void around_ready(const Tensor& /*leaf*/, const Tensor& /*gradient*/, const Work& work) {
    work();
  }
  virtual void around_backward(const Tape&, const Work& work) { work(); }
};

/// For Mode::detect_anomalies: throw unless the last node's outputs, or a gradient, are finite.
void require_finite_outputs(const Tape& tape, const std::vector<Tensor>& inputs,
                            const std::vector<Tensor>& outputs);
void require_finite_gradient(std::string_view op, int input, const Tensor& gradient);

}  // namespace vt::detail
