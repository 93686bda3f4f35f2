#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include <vistape/tensor/state.h>

// Ops want weights cast, padded or rearranged. That is done once for all the uses of a weight in a
// step, and once for all the calls of a Predictor.
namespace vt::detail {

/// make(), or what it gave before if that is still held. It must depend only on `sources` and on
/// what `recipe` spells out, and nothing may write to its result. If it is recorded, it always
/// runs.
Tensor derived_once(const std::vector<Tensor>& sources, const std::string& recipe,
                    const std::function<Tensor()>& make);

/// `weight` off the tape and as `options` say, with zeros after its elements up to `shape`.
Tensor weight_as(const Tensor& weight, const Shape& shape, const TensorOptions& options);

/// Holds what is derived from tensors older than itself, while it is the thread's `current` one.
class DerivedStore {
 public:
  static inline thread_local DerivedStore* current = nullptr;

  /// Whether one of those tensors has been written or freed since.
  bool is_stale() const;

 private:
  friend Tensor derived_once(const std::vector<Tensor>&, const std::string&,
                             const std::function<Tensor()>&);
  bool is_fixed(const Tensor& source) const;

  int64_t began_ = next_tick();
  std::map<std::string, Tensor> results_;
  std::set<int64_t> made_;  // Ticks at which storages were created.
  std::vector<std::pair<std::weak_ptr<Storage>, int64_t>> last_written_;
};

}  // namespace vt::detail
