#pragma once

#include <string>
#include <vector>

#include <vistape/engine/graph.h>

namespace vt {

struct GradcheckOptions {
  double step = 1e-6;
  /// The two gradients may differ by tolerance * (1 + |numerical gradient|).
  double tolerance = 1e-6;
  /// Of a larger input, this many elements are checked, spread over it.
  int64_t max_elements = 256;
};

struct GradcheckResult {
  bool passed = true;
  /// On failure: the input, the index and both values of the worst disagreement.
  std::string message = {};
  explicit operator bool() const { return passed; }
};

/// Compares the gradients that backward gives for `function` with central differences. Float inputs
/// are copied to f64 and all are checked; the tensors passed in are not touched. It cannot tell
/// whether the forward pass itself is right.
[[nodiscard]] GradcheckResult gradcheck(const TensorFunction& function,
                                        const std::vector<Tensor>& inputs,
                                        const GradcheckOptions& options = {});

}  // namespace vt
