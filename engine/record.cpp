// The forward half of the tape: which Graph an op goes to, and what is kept of it.
#include <vistape/engine/tape.h>

namespace vt {
namespace {

using namespace detail;

// The innermost Graph, unless a NoGrad hides it. One that has run backward keeps its own values and
// leaves as constants, so that they can be logged and updated; the rest go to the Graph around it.
Tape* tape_for(const std::vector<Tensor>& inputs) {
  std::vector<const Tape*> spent;
  const Recorder* recorder = Recorder::newest();
  for (; recorder != nullptr && recorder->tape != nullptr && recorder->tape->is_spent;
       recorder = recorder->next())
    spent.push_back(recorder->tape);
  if (recorder == nullptr || recorder->tape == nullptr) return nullptr;
  for (const Tensor& x : inputs) {
    if (!x.defined() || !x.requires_grad()) continue;
    const auto has_it = [&](const Tape* tape) { return tape->has(x); };
    if (spent.empty() || has_it(recorder->tape) ||
        (state_of(x).is_marked_leaf && std::none_of(spent.begin(), spent.end(), has_it)))
      return recorder->tape;
  }
  return nullptr;
}

// An op's results inherit the mark of without_gradient from its inputs, unless a NoGrad makes them
// constants on purpose. A thread with no Graph drops the gradient of a recorded value too.
void pass_on_cuts(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) {
  const Recorder* recorder = Recorder::newest();
  if (recorder != nullptr && recorder->tape == nullptr) return;
  int64_t latest = 0;
  for (const Tensor& x : inputs) {
    if (!x.defined()) continue;
    latest =
        std::max({latest, state_of(x).cut_from, recorder == nullptr ? state_of(x).slot.tape : 0});
  }
  for (const Tensor& y : outputs)
    if (is_float(y.dtype())) state_of(y).cut_from = latest;
}

// An op may also return an input's memory, as reshape does.
void let_lend(detail::Storage& result, const std::vector<Tensor>& inputs) {
  for (const Tensor& x : inputs)
    if (x.defined() && detail::storage_of(x).created >= result.created) return;
  if (result.lending == detail::Lending::not_yet) result.lending = detail::Lending::allowed;
}

std::vector<Shape> shapes_of(const std::vector<Tensor>& tensors) {
  std::vector<Shape> shapes;
  for (const Tensor& tensor : tensors)
    if (tensor.defined()) shapes.push_back(tensor.shape());
  return shapes;
}

}  // namespace

int64_t Tape::new_slot(const Tensor& value, const Tensor& owner) {
  slots.push_back({value.shape(), value.options(value.layout()), owner});
  return std::ssize(slots) - 1;
}

int64_t Tape::slot_of(std::string_view op, const Tensor& input) {
  if (!input.defined() || !input.requires_grad()) return kNoSlot;
  if (state_of(input).is_marked_leaf) {
    const auto [entry, is_new] = leaf_slots.try_emplace(&state_of(input), std::ssize(slots));
    return is_new ? new_slot(input, input) : entry->second;
  }
  require(state_of(input).slot.tape == id, op, "a ", input.shape(),
          " input was computed under another Graph; pass detach(x) to use it as a constant, or "
          "compute it under this Graph");
  return state_of(input).slot.index;
}

Graph::Graph() : tape_(new Tape) { recorder_.tape = tape_.get(); }
Graph::~Graph() = default;

int64_t Graph::size() const { return std::ssize(tape_->nodes); }

void Graph::retain_grad(const Tensor& x) {
  require(x.requires_grad() && !tape_->is_spent, "retain_grad",
          "needs a tensor that this Graph has recorded, before backward");
  if (state_of(x).is_marked_leaf) return;
  tape_->slots[tape_->slot_of("retain_grad", x)].owner = x;
  state_of(x).retains_grad = true;
}

bool will_record(const std::vector<Tensor>& inputs) { return tape_for(inputs) != nullptr; }

Tensor detail::without_gradient(Tensor result, const std::vector<Tensor>& inputs) {
  pass_on_cuts(inputs, {result});
  const Tape* tape = tape_for(inputs);
  if (tape != nullptr && is_float(result.dtype())) state_of(result).cut_from = tape->id;
  return result;
}

std::vector<Tensor> record_many(std::string_view op, const std::vector<Tensor>& inputs,
                                std::vector<Tensor> outputs, BackwardOfMany backward) {
  require_same_device(op, inputs);
  for (Tensor& output : outputs) let_lend(detail::storage_of(output = detach(output)), inputs);
  pass_on_cuts(inputs, outputs);
  Tape* tape = tape_for(inputs);
  if (tape == nullptr && detail::TapeHook::newest() == nullptr) return outputs;

  detail::Node node{std::string(op), detail::next_tick(), mode(), std::move(backward)};
  node.input_shapes = shapes_of(inputs);
  node.output_shapes = shapes_of(outputs);
  detail::TapeHook::tell(&detail::TapeHook::on_record, node);
  if (tape == nullptr) return outputs;

  const int64_t first_new = std::ssize(tape->slots);
  for (const Tensor& input : inputs) node.inputs.push_back(tape->slot_of(op, input));
  for (int64_t slot = first_new; slot < std::ssize(tape->slots); ++slot)
    node.new_leaves.push_back(slot);
  for (const Tensor& output : outputs) {
    node.outputs.push_back(is_float(output.dtype()) ? tape->new_slot(output) : kNoSlot);
    if (node.outputs.back() != kNoSlot) state_of(output).slot = {tape->id, node.outputs.back()};
  }
  tape->last_recorded = node.recorded;
  tape->nodes.push_back(std::move(node));
  if (mode().detect_anomalies) detail::require_finite_outputs(*tape, inputs, outputs);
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

}  // namespace vt
