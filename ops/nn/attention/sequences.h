#pragma once

#include <vistape/ops/support/op.h>

namespace vt::detail {

/// Attention within each of `count` sequences, for each head.
struct SequenceSizes {
  int count, heads, queries, keys;
  float scale;
  bool causal = false;
};
struct Sequences : SequenceSizes {
  /// i32 [count, keys]: the row of each token in the tensors. If undefined, they are in order.
  Tensor rows = {};
  /// With a mask, i64 [count, heads]: which of its matrices each uses.
  Tensor matrices = {};
};

/// Whether there are kernels for so many tokens in all, with heads of this size.
bool fuses_attention(Device device, DType dtype, int64_t tokens, int64_t head_size);

/// Recorded. `inputs` are q, k and v, or one tensor with the three side by side. Their heads fill
/// whole packs. The mask is undefined, or [..., queries or 1, keys or 1], in matrices of
/// under 2^31 elements.
Tensor attend_cuda(std::string_view op, const Sequences& sequences,
                   const std::vector<Tensor>& inputs, const Tensor& mask);

}  // namespace vt::detail
