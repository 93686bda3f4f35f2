// The backward half of the tape: each node turns its outputs' gradients into its inputs'.
#include <mutex>
#include <utility>

#include <vistape/engine/tape.h>
#include <vistape/tensor/backend/copy.h>

namespace vt {
namespace {

using namespace detail;

// Does `work` inside the given method of this hook, and of all older ones.
template <class Method, class... Arguments>
void hooked(TapeHook* hook, const TapeHook::Work& work, Method around, const Arguments&... about) {
  if (hook == nullptr) return work();
  (hook->*around)(about..., [&] { hooked(hook->next(), work, around, about...); });
}

// While a closure runs, refuses to read what someone else has written since its op was recorded. So
// exactly the tensors that it uses are checked, with no list of saved tensors to keep.
struct SavedTensorGuard : detail::AccessHook {
  explicit SavedTensorGuard(const Node& running) : node(running) {}
  void on_access(const detail::TensorState& x, detail::Access access) override {
    const detail::Storage& storage = *x.storage;
    require(access != detail::Access::read || storage.created > node.recorded ||
                storage.written < node.recorded || storage.written > began,
            node.op, "a ", x.shape,
            " tensor saved for backward was changed after the forward pass; change it after "
            "backward(), or give the op a clone()");
  }
  const Node& node;
  int64_t began = detail::next_tick();
};

// Empties the slot. One gradient often sits in several, so nothing may have written to it.
Tensor take_gradient(Slot& slot, std::string_view op) {
  require(!slot.gradient.defined() || detail::storage_of(slot.gradient).written < slot.summed, op,
          "a ", slot.shape,
          " gradient was changed while it waited on the tape; a backward closure must not write to "
          "its dy, or to a tensor that it has passed to add()");
  return std::exchange(slot.gradient, {});
}

// `gradient` itself if nothing else can see it and it is as asked, and otherwise a copy.
Tensor owned(Tensor gradient, const TensorOptions& options) {
  const bool is_as_asked = gradient.dtype() == options.dtype && gradient.layout() == options.layout;
  return is_as_asked && detail::is_sole_owner(gradient) ? std::move(gradient)
                                                        : detail::copied(gradient, options);
}

// The one way in which gradients add up, in slots and in leaves.
void accumulate(Tensor& total, Tensor addend, bool in_place, DType dtype) {
  if (!total.defined()) {
    total = std::move(addend);
    return;
  }
  total = detail::converted(total, dtype);
  const Tensor sum = in_place ? total : empty(total.shape(), total.options(total.layout()));
  detail::add_into(sum, total, addend);
  total = sum;
}

void add_to_slot(const Tape& tape, Slot& slot, const Tensor& gradient, std::string_view op) {
  Tensor addend = detach(gradient);
  // Memory from the forward pass that has been refilled would look like a changed saved tensor.
  const detail::Storage& storage = detail::storage_of(addend);
  if (storage.created < tape.last_recorded && storage.written > tape.id)
    addend = detail::copied(addend);
  Tensor total = take_gradient(slot, op);
  const bool in_place =
      total.defined() && (detail::is_sole_owner(total) || total.dtype() != slot.options.dtype);
  accumulate(total, std::move(addend), in_place, slot.options.dtype);
  slot.gradient = std::move(total);
  slot.summed = detail::next_tick();
}

void hand_to_leaf(Slot& slot) {
  Tensor gradient = take_gradient(slot, "backward");
  if (!gradient.defined()) return;
  const auto add = [&] {
    static std::mutex mutex;  // Other threads' Graphs may have the same leaf.
    const std::lock_guard lock(mutex);
    Tensor& total = detail::state_of(slot.owner).grad;
    accumulate(total, total.defined() ? gradient : owned(std::move(gradient), slot.options), true,
               slot.options.dtype);
  };
  hooked(TapeHook::newest(), add, &TapeHook::around_ready, slot.owner, gradient);
}

// Empty if the loss depends on none of the outputs.
std::vector<Tensor> output_gradients(Tape& tape, const Node& node) {
  const auto is_reached = [&](int64_t slot) {
    return slot != kNoSlot && tape.slots[slot].gradient.defined();
  };
  if (std::none_of(node.outputs.begin(), node.outputs.end(), is_reached)) return {};
  std::vector<Tensor> dy(node.outputs.size());
  for (size_t i = 0; i < dy.size(); ++i) {
    if (node.outputs[i] == kNoSlot) continue;
    Slot& slot = tape.slots[node.outputs[i]];
    dy[i] = slot.gradient.defined()
                ? detail::converted(take_gradient(slot, node.op), slot.options.dtype)
                : zeros(slot.shape, slot.options);
    if (slot.owner.defined())
      detail::state_of(slot.owner).grad = detail::copied(dy[i], slot.options);
  }
  return dy;
}

void run_closure(Tape& tape, Node& node) {
  const BackwardOfMany closure = std::exchange(node.backward, {});
  const std::vector<Tensor> dy = output_gradients(tape, node);
  if (dy.empty()) return;
  Mode as_recorded = node.mode;
  as_recorded.detect_anomalies |= mode().detect_anomalies;
  const ModeScope scope(as_recorded);
  const SavedTensorGuard guard(node);
  Gradients grads(tape, node.op, node.inputs);
  closure(dy, grads);
  for (const auto& [input, sum] : std::exchange(tape.open_buffers, {})) {
    if (mode().detect_anomalies) detail::require_finite_gradient(node.op, input, sum);
    add_to_slot(tape, tape.slots[node.inputs[input]], sum, node.op);
  }
}

void walk_back(Tape& tape) {
  for (; !tape.nodes.empty(); tape.nodes.pop_back()) {
    Node& node = tape.nodes.back();
    const auto step = [&] {
      run_closure(tape, node);
      for (const int64_t leaf : node.new_leaves) hand_to_leaf(tape.slots[leaf]);
    };
    hooked(TapeHook::newest(), step, &TapeHook::around_node, node);
  }
  for (const auto& [leaf, slot] : tape.leaf_slots)
    hand_to_leaf(tape.slots[slot]);  // Used by no op.
  tape.slots.clear();
}

}  // namespace

void Graph::backward(const Tensor& loss) {
  require(loss.numel() == 1, "backward", "the loss must have one element, got shape ", loss.shape(),
          "; reduce it with sum() or mean(), or pass its gradient too");
  backward(loss, ones(loss.shape(), loss.options()));
}

void Graph::backward(const Tensor& output, const Tensor& output_gradient) {
  Tape& tape = *tape_;
  require(!tape.is_spent, "backward",
          "this Graph has already run backward and freed what it saved, and there are no second "
          "derivatives; add the losses and call it once, or make a new Graph for each step");
  require(
      detail::state_of(output).cut_from != tape.id, "backward",
      "part of the loss's gradient was dropped, by map or by an op on a thread with no Graph; use "
      "pointwise, give map's result to record, or detach the input to make it a constant");
  require(output.requires_grad(), "backward",
          "the loss was not recorded; create the Graph before the forward pass, outside any "
          "NoGrad, and mark a leaf with set_requires_grad()");
  const std::vector<int64_t> root = {tape.slot_of("backward", output)};
  Gradients(tape, "backward", root).add(0, output_gradient);
  tape.is_spent = true;

  const NoGrad pause;
  hooked(
      TapeHook::newest(), [&] { walk_back(tape); }, &TapeHook::around_backward, tape);
}

bool Gradients::needed(int input) const {
  require(input >= 0 && input < std::ssize(slots_), op_, "backward asked for input ", input,
          ", but record() was given ", slots_.size(), "; they count from 0");
  return slots_[input] != kNoSlot;
}

void Gradients::add(int input, const Tensor& gradient) {
  if (!needed(input)) return;
  Slot& slot = tape_.slots[slots_[input]];
  require(gradient.defined(), op_, "the gradient for input ", input, " is undefined");
  require(gradient.shape() == slot.shape, op_, "the gradient for input ", input, " has shape ",
          gradient.shape(), " but must have the input's, ", slot.shape,
          "; reshape it, or use sum_to() if the input was broadcast");
  require(gradient.device() == slot.options.device, op_, "the gradient for input ", input,
          " is on ", gradient.device(), " but the input is on ", slot.options.device,
          "; move it with to()");
  if (mode().detect_anomalies) detail::require_finite_gradient(op_, input, gradient);
  // A sum widens its terms as it adds them, which saves a pass.
  add_to_slot(tape_, slot,
              detail::converted(gradient, std::min(gradient.dtype(), slot.options.dtype)), op_);
}

Tensor Gradients::buffer(int input, Layout layout, bool wide) {
  require(needed(input), op_, "input ", input, " needs no gradient; ask needed() before buffer()");
  Slot& slot = tape_.slots[slots_[input]];
  const TensorOptions options{slot.options.device,
                              wide ? compute_dtype(slot.options.dtype) : slot.options.dtype,
                              slot.shape.rank() < 3 ? Layout::planar : layout};
  // The sum leaves its slot until the closure ends, so that nothing can replace it there.
  Tensor sum = slot.gradient.defined() ? owned(take_gradient(slot, op_), options)
                                       : zeros(slot.shape, options);
  tape_.open_buffers.emplace_back(input, sum);
  return sum;
}

}  // namespace vt
