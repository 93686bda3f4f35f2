#pragma once

#include <optional>

#include <vistape/tensor/tensor.h>

namespace vt {

struct MatmulOptions {
  /// Read b as [..., N, K], without copying it.
  bool transpose_b = false;
};

/// [..., M, K] x [..., K, N] -> [..., M, N]. Leading axes broadcast. A vector counts as one row on
/// the left and one column on the right, and that axis is dropped again.
Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options = {});

/// x [..., In], weight [Out, In], optional bias [Out] -> [..., Out].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

struct LinearOptions {
  /// Apply gelu to the result.
  bool gelu = false;
  /// If defined, this is added last. It has the result's shape.
  Tensor residual = {};
};

/// The values of the separate ops, with fewer passes over memory.
Tensor fused_linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                    const LinearOptions& options);

struct AttentionOptions {
  /// Broadcasts to [..., Queries, Keys]. A float mask is added to the scores; any other is non-zero
  /// where the key takes part. A query with no key left gives zeros.
  Tensor mask = {};
  /// Query i sees the keys up to i.
  bool causal = false;
  /// 1 / sqrt(Depth) if not set.
  std::optional<double> scale = {};
};

/// softmax(query key^T * scale) value, for query [..., Queries, Depth], key [..., Keys, Depth] and
/// value [..., Keys, Out]. Its memory grows with the lengths, not with their product.
Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options = {});

}  // namespace vt
