#pragma once

#include <map>
#include <thread>

#include <vistape/tensor/hook.h>
#include <vistape/tensor/memory.h>
#include <vistape/tensor/tensor.h>

namespace vt::detail {

/// A number that is larger at each call. It tells what happened first.
int64_t next_tick();

/// Whether lazy_copy may share a storage's memory. Only an op's result lends, and only until it is
/// written: anything else may be reached through a pointer that someone has kept.
enum class Lending { not_yet, allowed, never };

/// Elements, which several tensors may share.
struct Storage {
  /// Several storages have one block only as lazy copies, and then none of them writes to it.
  std::shared_ptr<Block> block;
  /// Keeps memory alive that is not the pool's.
  std::shared_ptr<void> owner = {};
  /// The user can reach the elements without a Tensor.
  bool is_wrapped = false;
  int64_t created = next_tick();
  int64_t written = created;
  /// For a gradient: nothing has been written since zero_grad().
  bool is_cleared = false;
  Lending lending = Lending::not_yet;
};

struct TapeSlot {
  int64_t tape = 0;  ///< 0 for a tensor that no Graph produced.
  int64_t index = 0;
};

/// What the copies of a Tensor share.
struct TensorState {
  std::shared_ptr<Storage> storage;
  Shape shape;
  DType dtype = DType::f32;
  Layout layout = Layout::planar;
  TapeSlot slot = {};
  int64_t cut_from = 0;  ///< The tape, if any, that lacks part of this value's gradient.
  bool is_marked_leaf = false;
  bool retains_grad = false;
  Tensor grad = {};
  std::map<std::thread::id, Tensor> in_other_layout = {};
};

inline Storage& storage_of(const Tensor& x) { return *state_of(x).storage; }

/// Gives x memory of its own if it shares any with a lazy copy. Its address then stays.
void stop_lending(const Tensor& x);

}  // namespace vt::detail
