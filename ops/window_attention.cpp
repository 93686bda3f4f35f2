#include <cmath>

#include <vistape/engine/graph.h>
#include <vistape/ops/arithmetic.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/matmul.h>
#include <vistape/ops/softmax.h>
#include <vistape/ops/window_grid.h>

namespace vt {
namespace {

using detail::WindowGrid;

// [heads, tokens, tokens]: each pair's entry of the table, by how far apart they are.
Tensor relative_bias(const Tensor& table, int64_t window) {
  const Tensor steps = arange(window, table.options(DType::f64));
  const Tensor place = reshape(unsqueeze(steps, 1) * (2 * window - 1) + steps, {-1});
  const Tensor entries = unsqueeze(place, 1) - place + 2 * window * (window - 1);
  const Tensor bias = take(transpose(table, 0, 1), 1, to(reshape(entries, {-1}), DType::i64));
  return reshape(bias, {table.size(1), window * window, window * window});
}

// [windows, 1, tokens, tokens]: -100 between tokens from different sides of the roll's seams.
Tensor seam_penalty(const WindowGrid& grid, const TensorOptions& options) {
  const auto wrapped = [&](int size) {
    return to(arange(size, options) < grid.shift, options.dtype);
  };
  const Tensor sides = 2 * unsqueeze(wrapped(grid.height), 1) + wrapped(grid.width);
  const Tensor side = reshape(
      window_partition(reshape(sides, {1, grid.height, grid.width, 1}), {grid.window, grid.shift}),
      {grid.per_sample(), 1, -1, 1});
  return to(not_equal(side, transpose(side, 2, 3)), options.dtype) * -100;
}

// The definition, made of other ops, in f32 or f64.
Tensor attend(const Tensor& qkv, const Tensor& table, int64_t heads, const WindowGrid& grid) {
  Mode unmixed = mode();
  unmixed.precision = std::min(unmixed.precision, Precision::tf32);
  const ModeScope scope(unmixed);
  const WindowOptions windows{grid.window, grid.shift};
  const int64_t tokens = windows.window * windows.window;
  const int64_t head_size = qkv.size(3) / 3 / heads;
  const Tensor by_window = reshape(window_partition(qkv, windows),
                                   {qkv.size(0), grid.per_sample(), tokens, 3, heads, head_size});
  const std::vector<Tensor> parts = split(permute(by_window, {3, 0, 1, 4, 2, 5}), 3, 0);

  Tensor bias = relative_bias(table, grid.window);
  if (grid.shift > 0) bias = bias + seam_penalty(grid, qkv.options());
  const Tensor queries = parts[0] / std::sqrt(static_cast<double>(head_size));
  const Tensor attention = softmax(matmul(queries, parts[1], {.transpose_b = true}) + bias, -1);
  const Tensor mixed = transpose(matmul(attention, parts[2]), -3, -2);
  return window_merge(reshape(mixed, {qkv.size(0) * grid.per_sample(), grid.window, grid.window,
                                      heads * head_size}),
                      grid.height, grid.width, windows);
}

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
  return to(attend(to(tokens, table.dtype()), table, heads, grid), tokens.dtype());
}

}  // namespace vt
