#include <utility>

#include <vistape/engine/graph.h>
#include <vistape/engine/profiler.h>
#include <vistape/engine/tape.h>
#include <vistape/tensor/copy.h>
#include <vistape/tensor/mode.h>
#include <vistape/tensor/state.h>

namespace vt {

int64_t detail::Tape::new_slot(const Tensor& value, const Tensor& leaf) {
  slots.push_back({value.shape(), value.options(value.layout()), leaf});
  return std::ssize(slots) - 1;
}

int64_t detail::Tape::slot_of(std::string_view op, const Tensor& input) {
  if (!input.defined() || !input.requires_grad()) return kNoSlot;
  if (detail::state_of(input).is_marked_leaf) return new_slot(input, input);
  require(detail::state_of(input).slot.tape == id, op, "a ", input.shape(),
          " input was computed under another Graph; pass detach(x) to use it as a constant, or "
          "compute it under this Graph");
  return detail::state_of(input).slot.index;
}

namespace {

using detail::kNoSlot;
using detail::Node;
using detail::Slot;
using detail::Tape;

// More buys only about 1 % of a step's time.
constexpr int64_t kBytesHeldByBranches = 48 << 20;

// The thread's living Graphs and NoGrads, innermost last.
struct Scope {
  const void* owner;
  Tape* tape;
};
thread_local std::vector<Scope> scopes;

void leave_scope(const void* owner) {
  std::erase_if(scopes, [owner](const Scope& scope) { return scope.owner == owner; });
}

Tape* recorder() {
  Tape* tape = scopes.empty() ? nullptr : scopes.back().tape;
  return tape != nullptr && !tape->spent ? tape : nullptr;
}

// One gradient often reaches several inputs, so it is copied before anything is added to it.
void make_writable(Tensor& gradient, Layout layout) {
  if (detail::is_sole_owner(gradient) && gradient.layout() == layout) return;
  const Tensor copy = empty(gradient.shape(), gradient.options(layout));
  copy.copy_from(gradient);
  gradient = copy;
}

void hand_to_leaf(Slot& slot) {
  if (!slot.leaf.defined() || !slot.gradient.defined()) return;
  Tensor gradient = std::exchange(slot.gradient, {});
  Tensor& total = detail::state_of(slot.leaf).grad;
  if (total.defined()) return detail::add_in_place(total, gradient);
  make_writable(gradient, slot.leaf.layout());
  total = gradient;
}

Shape first_of(const std::vector<Shape>& shapes) { return shapes.empty() ? Shape() : shapes[0]; }

std::vector<Shape> shapes_of(const std::vector<Tensor>& tensors) {
  std::vector<Shape> shapes;
  for (const Tensor& tensor : tensors) {
    if (tensor.defined()) shapes.push_back(tensor.shape());
  }
  return shapes;
}

class WatchSavedTensors {
 public:
  WatchSavedTensors(const Node& node, int64_t backward_began)
      : outer_(
            std::exchange(detail::saved_tensor_watch(), {node.op, node.version, backward_began})) {}
  ~WatchSavedTensors() { detail::saved_tensor_watch() = outer_; }
  WatchSavedTensors(const WatchSavedTensors&) = delete;
  WatchSavedTensors& operator=(const WatchSavedTensors&) = delete;

 private:
  detail::SavedTensorWatch outer_;
};

void run_closure(Tape& tape, Node& node, int64_t backward_began) {
  const BackwardOfMany backward = std::exchange(node.backward, {});
  const auto is_reached = [&](int64_t slot) {
    return slot != kNoSlot && tape.slots[slot].gradient.defined();
  };
  if (std::none_of(node.outputs.begin(), node.outputs.end(), is_reached)) return;

  std::vector<Tensor> output_gradients(node.outputs.size());
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] == kNoSlot) continue;
    Slot& slot = tape.slots[node.outputs[i]];
    output_gradients[i] = slot.gradient.defined() ? std::exchange(slot.gradient, {})
                                                  : zeros(slot.shape, slot.options);
    if (slot.retainer.defined()) detail::state_of(slot.retainer).grad = output_gradients[i];
  }
  const WatchSavedTensors watch(node, backward_began);
  Gradients grads(tape, node.op, node.inputs);
  backward(output_gradients, grads);
  for (const auto& [input, sum] : std::exchange(tape.lent, {})) grads.add(input, sum);
}

}  // namespace

Graph::Graph() : tape_(new Tape{detail::advance_version()}) {
  scopes.push_back({this, tape_.get()});
}
Graph::~Graph() { leave_scope(this); }
NoGrad::NoGrad() { scopes.push_back({this, nullptr}); }
NoGrad::~NoGrad() { leave_scope(this); }

int64_t Graph::size() const { return static_cast<int64_t>(tape_->nodes.size()); }

void Graph::retain_grad(const Tensor& x) {
  require(x.requires_grad() && !tape_->spent, "retain_grad",
          "needs a tensor that this Graph has recorded, before backward");
  if (detail::state_of(x).is_marked_leaf) return;
  tape_->slots[tape_->slot_of("retain_grad", x)].retainer = x;
  detail::state_of(x).retains_grad = true;
}

void Graph::backward(const Tensor& loss) {
  require(loss.numel() == 1, "backward", "the loss must have one element, got shape ", loss.shape(),
          "; reduce it with sum() or mean(), or pass its gradient too");
  backward(loss, ones(loss.shape(), loss.options()));
}

void Graph::backward(const Tensor& output, const Tensor& output_gradient) {
  Tape& tape = *tape_;
  require(!tape.spent, "backward",
          "this Graph has already run backward and freed what it saved; add the losses and call it "
          "once, or make a new Graph for each step");
  require(
      output.requires_grad(), "backward",
      "the loss was not recorded; create the Graph before the forward pass, outside any NoGrad, "
      "and mark a leaf with set_requires_grad()");
  const std::vector<int64_t> root = {tape.slot_of("backward", output)};
  Gradients(tape, "backward", root).add(0, output_gradient);
  // A gradient filled in after the forward pass would look like a changed saved tensor.
  const detail::Storage& given = *detail::state_of(output_gradient).storage;
  if (given.written > std::max(given.created, tape.id)) {
    Tensor& seed = tape.slots[root[0]].gradient;
    make_writable(seed, seed.layout());
  }

  tape.spent = true;
  const NoGrad pause;
  const int64_t began = detail::advance_version();
  hand_to_leaf(tape.slots[root[0]]);
  for (; !tape.nodes.empty(); tape.nodes.pop_back()) {
    Node& node = tape.nodes.back();
    const ProfileRange range(node.op, true);
    detail::note_op(node.op, first_of(node.input_shapes), first_of(node.output_shapes));
    const auto run = [&] {
      run_closure(tape, node, began);
      for (const int64_t slot : node.inputs) {
        if (slot != kNoSlot) hand_to_leaf(tape.slots[slot]);
      }
    };
    node.runs_aside ? detail::run_aside(run) : run();
    detail::join_branches(kBytesHeldByBranches);
  }
  detail::join_branches();
  tape.slots.clear();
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
  // Going straight to the leaf saves a converted copy of a bf16 gradient.
  if (slot.leaf.defined() && slot.leaf.grad().defined())
    return detail::add_in_place(slot.leaf.grad(), gradient);
  Tensor addend = detach(detail::converted(gradient, slot.options.dtype));
  if (!slot.gradient.defined()) {
    slot.gradient = std::move(addend);
  } else if (detail::is_sole_owner(slot.gradient)) {
    detail::add_in_place(slot.gradient, addend);
  } else {
    slot.gradient = detail::added(slot.gradient, addend);
  }
}

Tensor Gradients::buffer(int input, Layout layout) {
  require(needed(input), op_, "input ", input, " needs no gradient; ask needed() before buffer()");
  Slot& slot = tape_.slots[slots_[input]];
  const Tensor total = slot.leaf.defined() ? slot.leaf.grad() : Tensor();
  if (total.defined() && total.stored_as(layout) && !mode().detect_anomalies) {
    // Counts as a write, so that a late zero_grad() is not taken for misuse.
    total.mutable_bytes();
    return detail::alias(total, slot.shape, layout);
  }
  // The buffer leaves its slot while the closure runs, so that nothing can replace it there.
  Tensor sum = std::exchange(slot.gradient, {});
  if (sum.defined()) {
    make_writable(sum, slot.shape.rank() < 3 ? Layout::planar : layout);
  } else {
    sum = zeros(slot.shape, {slot.options.device, slot.options.dtype, layout});
  }
  tape_.lent.emplace_back(input, sum);
  return sum;
}

bool will_record(const std::vector<Tensor>& inputs) {
  return recorder() != nullptr &&
         std::any_of(inputs.begin(), inputs.end(),
                     [](const Tensor& input) { return input.defined() && input.requires_grad(); });
}

std::vector<Tensor> record_many(std::string_view op, const std::vector<Tensor>& inputs,
                                std::vector<Tensor> outputs, BackwardOfMany backward) {
  require_same_device(op, inputs);
  for (Tensor& output : outputs) output = detach(output);
  if (detail::is_profiling())
    detail::note_op(op, first_of(shapes_of(inputs)), first_of(shapes_of(outputs)));
  if (!will_record(inputs)) return outputs;

  Tape& tape = *recorder();
  Node node{std::string(op),   detail::advance_version(), std::move(backward), {}, {},
            shapes_of(inputs), shapes_of(outputs)};
  for (const Tensor& input : inputs) node.inputs.push_back(tape.slot_of(op, input));
  for (const Tensor& output : outputs) {
    node.outputs.push_back(is_float(output.dtype()) ? tape.new_slot(output) : kNoSlot);
    if (node.outputs.back() != kNoSlot)
      detail::state_of(output).slot = {tape.id, node.outputs.back()};
  }
  tape.nodes.push_back(std::move(node));
  if (mode().detect_anomalies) detail::require_finite_outputs(tape, inputs, outputs);
  return outputs;
}

Tensor record(std::string_view op, const std::vector<Tensor>& inputs, const Tensor& output,
              Backward backward) {
  return record_many(
      op, inputs, {output},
      [backward = std::move(backward)](const std::vector<Tensor>& dy, Gradients& grads) {
        backward(dy[0], grads);
      })[0];
}

bool detail::has_graph() {
  return std::any_of(scopes.begin(), scopes.end(),
                     [](const Scope& scope) { return scope.tape != nullptr; });
}

Tensor detail::rearranged_weight(const std::function<Tensor()>& function) {
  Tape* tape = recorder();
  if (tape == nullptr) return function();
  const size_t first = tape->nodes.size();
  Tensor weight = function();
  for (size_t i = first; i < tape->nodes.size(); ++i) tape->nodes[i].runs_aside = true;
  return weight;
}

}  // namespace vt
