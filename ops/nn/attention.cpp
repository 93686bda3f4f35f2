#include <cmath>

#include <vistape/ops/ops.h>
#include <vistape/ops/support/op.h>

namespace vt {

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options) {
  constexpr std::string_view kOp = "attention";
  const DType dtype = compute_dtype(float_inputs(kOp, {query, key, value}));
  require(std::min({query.rank(), key.rank(), value.rank()}) >= 2 &&
              query.size(-1) == key.size(-1) && key.size(-2) == value.size(-2),
          kOp, "needs [..., Queries, Depth], [..., Keys, Depth] and [..., Keys, Out], got ",
          query.shape(), ", ", key.shape(), " and ", value.shape());
  Tensor scores = to(matmul(query, key, {.transpose_b = true}), dtype) *
                  options.scale.value_or(1 / std::sqrt(static_cast<double>(query.size(-1))));
  if (options.causal) {
    const auto places = [&](const Tensor& x) { return arange(x.size(-2), scores.options()); };
    scores = where(unsqueeze(places(query), 1) >= places(key), scores, -INFINITY);
  }
  const Tensor& mask = options.mask;
  if (!mask.defined()) return matmul(softmax(scores, -1), value);
  require(detail::broadcasts_to(mask.shape(), scores.shape()), kOp, "the mask must broadcast to ",
          scores.shape(), ", got ", mask.shape());
  scores = is_float(mask.dtype()) ? scores + mask : where(mask, scores, -INFINITY);
  const Tensor sees_a_key = not_equal(max(detach(scores), -1, true), -INFINITY);
  return matmul(softmax(where(sees_a_key, scores, 0), -1) * sees_a_key, value);
}

}  // namespace vt
