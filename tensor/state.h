#pragma once

#include <map>

#include <vistape/tensor/branch.h>
#include <vistape/tensor/memory.h>
#include <vistape/tensor/tensor.h>

namespace vt::detail {

/// Versions come from one counter, which advances whenever an op is recorded.
int64_t current_version();
int64_t advance_version();

struct Storage {
  Storage(Device device, int64_t bytes, int64_t pool) : block(device, bytes, pool) {}
  Storage(Device device, void* foreign) : block(device, foreign) {}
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
  bool retains_grad = false;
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

/// What is noted while a step is captured.
struct Capture {
  struct Use {
    Shape shape;
    bool is_written = false;
  };

  explicit Capture(Device where) : device(where), pool(where), branches(where) {}
  Device device;
  PrivatePool pool;
  Branches branches;
  int64_t began = advance_version();
  /// The memory from before the step that it uses, and that a replay will use again.
  std::map<std::shared_ptr<Storage>, Use> outside;
};

/// Null unless this thread is capturing.
Capture*& current_capture();

inline void require_not_capturing(std::string_view op, std::string_view action) {
  require(current_capture() == nullptr, op, "a captured step cannot ", action);
}

/// While set, every Tensor that this thread copies is listed. Copying a closure so shows what it
/// holds.
std::vector<const TensorState*>*& copied_tensors();

}  // namespace vt::detail
