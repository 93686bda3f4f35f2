// The tape as a table and as a drawing.
#include <iomanip>
#include <set>
#include <sstream>
#include <utility>

#include <vistape/engine/tape.h>

namespace vt {
namespace {

using namespace detail;

// Copying a closure shows which tensors it holds.
struct HeldBytes : detail::AccessHook {
  void on_access(const detail::TensorState& x, detail::Access) override {
    if (counted.insert(x.storage->block.get()).second) bytes += x.shape.numel() * size_of(x.dtype);
  }
  std::set<const detail::Block*> counted;
  int64_t bytes = 0;
};

std::vector<int64_t> bytes_kept(const Tape& tape) {
  HeldBytes held;
  for (const auto& [leaf, slot] : tape.leaf_slots)
    if (!tape.is_spent) held.counted.insert(leaf->storage->block.get());
  std::vector<int64_t> kept;
  for (const Node& node : tape.nodes) {
    static_cast<void>(BackwardOfMany(node.backward));
    kept.push_back(std::exchange(held.bytes, 0));
  }
  return kept;
}

std::string listed(const std::vector<Shape>& shapes) {
  std::string list;
  for (const Shape& shape : shapes) list += text(list.empty() ? "" : " ", shape);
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
  std::map<int64_t, std::string> makers;  // By slot.
  for (size_t i = 0; i < kept.size(); ++i) {
    const Node& node = tape_->nodes[i];
    out << "  op" << i << " [label=\"" << dot_text(node.op) << "\\n"
        << listed(node.output_shapes) << "\\nkeeps " << kept[i] << " bytes\"];\n";
    for (const int64_t slot : node.new_leaves) {
      out << "  " << (makers[slot] = text("leaf", slot)) << " [shape=ellipse, label=\"leaf "
          << tape_->slots[slot].shape << "\"];\n";
    }
    for (const int64_t slot : node.inputs)
      if (slot != kNoSlot) out << "  " << makers[slot] << " -> op" << i << ";\n";
    for (const int64_t slot : node.outputs) makers[slot] = text("op", i);
  }
  return out.str() + "}\n";
}

}  // namespace vt
