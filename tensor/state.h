#pragma once

#include <vistape/tensor/memory.h>
#include <vistape/tensor/tensor.h>

namespace vt::detail {

/// Versions come from one counter, which advances whenever an op is recorded.
int64_t current_version();
int64_t advance_version();

struct Storage {
  Storage(Device device, int64_t bytes) : block(device, bytes) {}
  Block block;
  int64_t created = current_version();
  int64_t written = created;
};

struct TapeSlot {
  int64_t tape = 0;  ///< 0 for a tensor that no Graph produced.
  int64_t index = 0;
};

struct TensorState {
  std::shared_ptr<Storage> storage;
  Shape shape;
  DType dtype = DType::f32;
  Layout layout = Layout::planar;
  TapeSlot slot = {};
  bool is_marked_leaf = false;
  Tensor grad = {};
  Tensor in_other_layout = {};
};

/// Set while a backward closure runs. Reading a storage that existed when the op was recorded, and
/// was written between then and the start of backward, throws. So exactly the tensors that the
/// closure uses are checked, with no list of saved tensors to keep.
struct SavedTensorWatch {
  std::string_view op;
  int64_t recorded = 0;
  int64_t backward_began = 0;
};

SavedTensorWatch& saved_tensor_watch();

}  // namespace vt::detail
