// One rule names a query's keys. Its dot form gives the scores, and its gather mixes the values.
#include <vistape/core.h>
#include <vistape/ops/local_attention.h>
#include <vistape/ops/softmax.h>

namespace vt {
namespace {

struct NeighbourAxis {
  int size;
  TapDivisor kernel, dilation;

  /// How many steps of `dilation` a tap lies from its pixel.
  VT_HD int steps(int pixel, int tap) const {
    const int before = pixel / dilation, after = (size - 1 - pixel) / dilation;
    return tap + clamped(-(kernel / 2), -before, after + 1 - kernel);
  }
  VT_HD int key(int pixel, int tap) const { return pixel + steps(pixel, tap) * dilation; }
};

struct Neighbours {
  NeighbourAxis down, across;
  double scale;

  VT_HD auto operator()(Tap tap, auto weight) const {
    return weight * tap.map(down.key(tap.y, tap.index / across.kernel),
                            across.key(tap.x, tap.index % across.kernel));
  }
  VT_HD auto operator()(Tap tap) const { return (*this)(tap, scale); }
};

// For each pixel, head and tap, its place in the bias table.
struct BiasPlaces {
  NeighbourAxis down, across;
  TapDivisor heads, width;
  int64_t* places;
  VT_HD void operator()(int64_t i) const {
    int pixel = static_cast<int>(i);
    const int column = across.kernel.take(pixel), row = down.kernel.take(pixel),
              head = heads.take(pixel);
    const int line =
        head * (2 * down.kernel - 1) + down.steps(pixel / width, row) + down.kernel - 1;
    places[i] =
        line * (2 * across.kernel - 1) + across.steps(pixel % width, column) + across.kernel - 1;
  }
};

// `shape` is [H, W, heads, taps].
Tensor biases_of(const Tensor& table, const Neighbours& rule, const Shape& shape) {
  require(shape.numel() <= INT32_MAX, "neighbourhood_attention",
          "with a bias table, a sample must have under 2^31 scores, got ", shape);
  const Tensor places = empty({shape.numel()}, table.options(DType::i64));
  launch(table.device(), places.numel(),
         BiasPlaces{rule.down, rule.across, shape[2], shape[1], places.mutable_data<int64_t>()});
  return reshape(take(reshape(table, {-1}), 0, places), shape);
}

Tensor heads_joined(const Tensor& x) {
  return reshape(x, x.shape().sub(0, 4).with(3, x.size(3) * x.size(4)));
}

}  // namespace

Tensor neighbourhood_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                               const NeighbourhoodOptions& options) {
  constexpr std::string_view kOp = "neighbourhood_attention";
  const ProfileRange range(kOp);
  float_inputs(kOp, {q, k, v, options.bias_table});
  require_rank(kOp, "q", q, 5, "[N, H, W, heads, D]");
  require_shape(kOp, "k", k, q.shape());
  require_shape(kOp, "v", v, q.shape().with(4, v.size(-1)));
  const Ints kernel = per_axis(kOp, "kernel_size", options.kernel_size, 2, 1);
  const Ints dilation = per_axis(kOp, "dilation", options.dilation, 2, 1);
  require(kernel[0] * dilation[0] <= q.size(1) && kernel[1] * dilation[1] <= q.size(2), kOp,
          "kernel_size times dilation must fit the map, got ", kernel, " and ", dilation, " for ",
          q.shape());
  const int64_t heads = q.size(3);
  require_shape(kOp, "the bias table", options.bias_table,
                {heads, 2 * kernel[0] - 1, 2 * kernel[1] - 1});
  const Neighbours rule{{int(q.size(1)), kernel[0], dilation[0]},
                        {int(q.size(2)), kernel[1], dilation[1]},
                        options.scale.value_or(1 / std::sqrt(static_cast<double>(q.size(4))))};
  const TapOptions taps{.taps = kernel.numel(), .groups = heads, .channels_at_end = true};
  Tensor scores = reshape(dot_taps(kOp, rule, heads_joined(q), heads_joined(k), taps),
                          q.shape().with(4, taps.taps));
  if (options.bias_table.defined())
    scores += biases_of(to(options.bias_table, scores.dtype()), rule, scores.shape().sub(1));
  const Tensor values = heads_joined(v), weights = heads_joined(softmax(scores, -1));
  return reshape(gather_taps(kOp, rule, values, values.shape(), taps, per_tap(weights)), v.shape());
}

}  // namespace vt
