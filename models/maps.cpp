#include <vistape/models/maps.h>

#include <cmath>

#include <vistape/ops/ops.h>

namespace vt::detail {
namespace {

// Each entry of the axis with its two neighbours, so that the axis is three times as long.
Tensor with_neighbours(const Tensor& x, int axis) {
  const TensorOptions options = x.options(DType::f32);
  const Tensor around = unsqueeze(arange(x.size(axis), options), 1) + (arange(3, options) - 1);
  return take(
      x, axis,
      to(reshape(clamp(around, 0, static_cast<double>(x.size(axis) - 1)), {-1}), DType::i64));
}

}  // namespace

Tensor padded_to_multiple(const Tensor& image, int64_t multiple) {
  return pad(image,
             {0, shortfall(image.size(-1), multiple), 0, shortfall(image.size(-2), multiple)},
             {PadMode::replicate});
}

Tensor cropped(const Tensor& x, int64_t height, int64_t width, int row_axis) {
  const Tensor rows = x.size(row_axis) == height ? x : slice(x, row_axis, 0, height);
  return x.size(row_axis + 1) == width ? rows : slice(rows, row_axis + 1, 0, width);
}

Tensor per_colour(const Tensor& like, double red, double green, double blue) {
  const auto plane = [&](double value) {
    return full({1, 1, 1, like.size(3)}, value, like.options());
  };
  return to(concat({plane(red), plane(green), plane(blue)}, 1), like.layout());
}

TruthPyramid::TruthPyramid(const Tensor& truth, int64_t height, int64_t width) {
  const Tensor whole =
      pad(truth, {0, width - truth.size(3), 0, height - truth.size(2)}, {.value = NAN});
  known_ = to(isfinite(sum(whole, 1, true)), truth.dtype());
  totals_ = where(known_, whole, 0);
}

Tensor TruthPyramid::at(int64_t height) {
  if (const int64_t factor = known_.size(2) / height; factor > 1) {
    totals_ = avg_pool(totals_, factor);
    known_ = avg_pool(known_, factor);
  }
  return totals_ / known_;
}

Tensor convex_upsample(const Tensor& field, const Tensor& logits, int64_t factor) {
  const int64_t n = field.size(0);
  const int64_t channels = field.size(1);
  const int64_t height = field.size(2);
  const int64_t width = field.size(3);
  const Tensor spread = reshape(with_neighbours(with_neighbours(to(field, Layout::planar), 3), 2),
                                {n, channels, height, 3, width, 3});
  const Tensor neighbours = reshape(transpose(spread, 3, 4), {n, channels, height, width, 9, 1});
  const Tensor weights = softmax(reshape(permute(to(logits, field.dtype()), {0, 2, 3, 1}),
                                         {n, 1, height, width, 9, factor * factor}),
                                 4);
  const Tensor cells =
      reshape(sum(neighbours * weights, 4), {n, channels, height, width, factor, factor});
  return reshape(transpose(cells, 3, 4), {n, channels, height * factor, width * factor});
}

}  // namespace vt::detail
