// The tape as a table and as a drawing.
#include <iomanip>
#include <set>
#include <utility>

#include <vistape/engine/tape.h>
#include <vistape/tensor/state.h>

namespace vt {
namespace {

using detail::kNoSlot;
using detail::Node;
using detail::Tape;

std::vector<int64_t> bytes_kept(const Tape& tape) {
  std::set<const detail::Storage*> counted;
  for (const detail::Slot& slot : tape.slots) {
    if (slot.leaf.defined()) counted.insert(detail::state_of(slot.leaf).storage.get());
  }
  std::vector<int64_t> kept;
  for (const Node& node : tape.nodes) {
    std::vector<const detail::TensorState*> held;
    detail::copied_tensors() = &held;
    const BackwardOfMany copy = node.backward;
    detail::copied_tensors() = nullptr;
    kept.push_back(0);
    for (const detail::TensorState* tensor : held) {
      if (counted.insert(tensor->storage.get()).second)
        kept.back() += tensor->shape.numel() * size_of(tensor->dtype);
    }
  }
  return kept;
}

std::string listed(const std::vector<Shape>& shapes) {
  std::string list;
  for (const Shape& shape : shapes) list += detail::text(list.empty() ? "" : " ", shape);
  return list;
}

// Inside quotes, dot reads backslashes and ampersands as commands.
std::string dot_text(std::string_view name) {
  std::string escaped;
  for (const char letter : name) {
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    if (letter == '&') escaped += "amp;";
  }
  return escaped;
}

}  // namespace

std::string Graph::table() const {
  const std::vector<int64_t> kept = bytes_kept(*tape_);
  size_t longest = 5;
  for (const Node& node : tape_->nodes) longest = std::max(longest, node.op.size());
  std::ostringstream out;
  const auto print_start = [&](const auto& number, std::string_view op, const auto& bytes) {
    out << std::setw(5) << number << "  " << std::left << std::setw(static_cast<int>(longest)) << op
        << std::right << std::setw(12) << bytes;
  };
  print_start('#', "op", "bytes kept");
  out << "  shapes\n";
  int64_t total = 0;
  for (size_t i = 0; i < kept.size(); total += kept[i++]) {
    const Node& node = tape_->nodes[i];
    print_start(i, node.op, kept[i]);
    out << "  " << listed(node.input_shapes) << " -> " << listed(node.output_shapes) << '\n';
  }
  print_start("", "total", total);
  return out.str() + '\n';
}

std::string Graph::graphviz() const {
  const std::vector<int64_t> kept = bytes_kept(*tape_);
  std::ostringstream out;
  out << "digraph tape {\n  node [shape=box];\n";
  std::map<int64_t, size_t> makers;
  std::map<const detail::TensorState*, size_t> leaves;
  for (size_t i = 0; i < kept.size(); ++i) {
    const Node& node = tape_->nodes[i];
    out << "  op" << i << " [label=\"" << dot_text(node.op) << "\\n"
        << listed(node.output_shapes) << "\\nkeeps " << kept[i] << " bytes\"];\n";
    for (const int64_t slot : node.inputs) {
      if (slot == kNoSlot) continue;
      const Tensor& leaf = tape_->slots[slot].leaf;
      if (!leaf.defined()) {
        out << "  op" << makers.at(slot) << " -> op" << i << ";\n";
        continue;
      }
      const auto [entry, is_new] = leaves.try_emplace(&detail::state_of(leaf), leaves.size());
      if (is_new)
        out << "  leaf" << entry->second << " [shape=ellipse, label=\"leaf " << leaf.shape()
            << "\"];\n";
      out << "  leaf" << entry->second << " -> op" << i << ";\n";
    }
    for (const int64_t slot : node.outputs) makers[slot] = i;
  }
  return out.str() + "}\n";
}

}  // namespace vt
