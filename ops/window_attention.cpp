#include <cmath>

#include <vistape/engine/graph.h>
#include <vistape/engine/profiler.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/window_grid.h>

namespace vt {
namespace {

using detail::WindowGrid;

#ifdef VISTAPE_WITH_CUDA
// The kernel moves heads in pieces of 8 channels, so other sizes are padded with zeros.
Tensor attend_fused(const Tensor& given, const Tensor& table, int64_t heads,
                    const WindowGrid& grid) {
  const int64_t head_size = given.size(3) / 3 / heads;
  const int64_t padded_size = (head_size + 7) / 8 * 8;
  const double scale = 1 / std::sqrt(static_cast<double>(head_size));
  const Shape map = given.shape().with(3, -1);
  const Tensor qkv =
      reshape(pad(reshape(given, {-1, head_size}), {0, padded_size - head_size}), map);
  Tensor mixed = record(
      "window_attention", {qkv, table}, detail::attention_cuda(grid, scale, qkv, table),
      [=](const Tensor& dy, Gradients& grads) {
        const auto [dqkv, dtable] = detail::attention_gradients_cuda(grid, scale, qkv, table, dy);
        grads.add(0, dqkv);
        grads.add(1, dtable);
      });
  if (padded_size == head_size) return mixed;
  return reshape(slice(reshape(mixed, {-1, padded_size}), 1, 0, head_size), map);
}
#endif

}  // namespace

Tensor window_attention(const Tensor& qkv, const Tensor& bias_table, int64_t heads,
                        const WindowOptions& options) {
  constexpr std::string_view kOp = "window_attention";
  const ProfileRange range(kOp);
  detail::require_rank(kOp, "qkv", qkv, 4, "[N, H, W, 3 * C]");
  detail::require_option(kOp, "heads", heads, 1);
  require(qkv.size(3) > 0 && qkv.size(3) % (3 * heads) == 0, kOp,
          "the last axis must be a multiple of 3 * heads, got ", qkv.shape(), " with ", heads,
          " heads");
  const WindowGrid grid = WindowGrid::of(kOp, qkv.size(1), qkv.size(2), options);
  const int64_t span = 2 * options.window - 1;
  require(bias_table.defined(), kOp, "the bias table is undefined");
  detail::require_shape(kOp, "the bias table", bias_table, {span * span, heads});
  detail::float_inputs(kOp, {qkv, bias_table});

  const Tensor tokens = to(qkv, qkv.options(detail::factor_dtype(kOp, qkv, qkv)));
  const Tensor table = to(bias_table, compute_dtype(tokens.dtype()));
#ifdef VISTAPE_WITH_CUDA
  if (detail::attention_cuda_handles(grid, tokens, heads))
    return attend_fused(tokens, table, heads, grid);
#endif
  return to(detail::attend(grid, to(tokens, table.dtype()), table), tokens.dtype());
}

}  // namespace vt
