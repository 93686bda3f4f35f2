#include "dense_ops.h"

namespace {

// For places [...], the bilinear weight of each cell: [..., height * width].
Tensor tents(const Tensor& x, const Tensor& y, int64_t height, int64_t width) {
  const auto tent = [](const Tensor& place, int64_t size) {
    return relu(1 - abs(unsqueeze(place, -1) - arange(size, place.options())));
  };
  return reshape(unsqueeze(tent(y, height), -1) * unsqueeze(tent(x, width), -2),
                 x.shape().followed_by(height * width));
}

Tensor entry(const Tensor& x, int axis, int64_t index) {
  return squeeze(slice(x, axis, index, index + 1), axis);
}

// From weights [N, Q, heads, S] and values [N, S, heads, D], [N, Q, heads, D].
Tensor mixed(const Tensor& weights, const Tensor& values) {
  return transpose(matmul(transpose(weights, 1, 2), transpose(values, 1, 2)), 1, 2);
}

// How many steps a key lies from a query, if it is in the query's window.
std::optional<int64_t> steps_to(int64_t key, int64_t query, int64_t size, int64_t kernel,
                                int64_t dilation) {
  int64_t first = query - kernel / 2 * dilation;
  while (first + (kernel - 1) * dilation >= size) first -= dilation;
  while (first < 0) first += dilation;
  if (key < first || key >= first + kernel * dilation || (key - first) % dilation != 0) return {};
  return (key - query) / dilation;
}

}  // namespace

Tensor dense::deformable_attention(const Tensor& value, const std::vector<Ints>& levels,
                                   const Tensor& places, const Tensor& weights) {
  Inputs shares;
  for (const Ints& size : levels) {
    const Tensor at = entry(places, 3, std::ssize(shares));
    const Tensor cells =
        tents(entry(at, 4, 0) * size[1] - 0.5, entry(at, 4, 1) * size[0] - 0.5, size[0], size[1]);
    shares.push_back(sum(cells * unsqueeze(entry(weights, 3, std::ssize(shares)), -1), 3));
  }
  return reshape(mixed(concat(shares, 3), value), {value.size(0), weights.size(1), -1});
}

Tensor dense::deform_aggregate(const Tensor& x, const Tensor& offset, const Tensor& mask,
                               const DeformAggregateOptions& o) {
  const int64_t n = x.size(0), width = mask.size(2), pixels = mask.size(1) * width;
  const auto places = [&](int axis) {
    const int64_t half = o.dilation[axis] * (o.kernel_size[axis] - 1) / 2;
    Values resting;
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      const int64_t centre =
          (axis == 0 ? pixel / width : pixel % width) * o.stride[axis] - o.padding[axis] + half;
      for (int64_t j = 0; j < o.kernel_size[1]; ++j) {
        for (int64_t i = 0; i < o.kernel_size[0]; ++i) {
          if (o.remove_center && i == o.kernel_size[0] / 2 && j == o.kernel_size[1] / 2) continue;
          resting.push_back(centre +
                            ((axis == 0 ? i : j) * o.dilation[axis] - half) * o.offset_scale);
        }
      }
    }
    return from_values(resting, {pixels, 1, std::ssize(resting) / pixels}, x.options()) +
           entry(reshape(offset, {n, pixels, o.groups, -1, 2}), 4, 1 - axis) * o.offset_scale;
  };
  const Tensor shares = tents(places(1), places(0), x.size(1), x.size(2)) *
                        reshape(mask, {n, pixels, o.groups, -1, 1});
  return reshape(mixed(sum(shares, 3), reshape(x, {n, x.size(1) * x.size(2), o.groups, -1})),
                 mask.shape().with(3, x.size(3)));
}

Tensor dense::softmax_splat(const Tensor& x, const Tensor& flow, const Tensor& metric,
                            SplatMode mode) {
  const int64_t n = x.size(0), height = x.size(2), width = x.size(3);
  const Tensor places = reshape(pixel_grid(height, width, x.options()) + flow, {n, 2, -1});
  Tensor shares = tents(entry(places, 1, 0), entry(places, 1, 1), height, width);
  if (metric.defined())
    shares *= reshape(mode == SplatMode::softmax ? exp(metric) : metric, {n, -1, 1});
  const Tensor sums = matmul(reshape(x, {n, x.size(1), -1}), shares);
  return reshape(mode == SplatMode::sum ? sums : sums / (sum(shares, 1, true) + 1e-7), x.shape());
}

Tensor dense::neighbourhood_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                      const NeighbourhoodOptions& o) {
  const int64_t width = q.size(2), pixels = q.size(1) * width, heads = q.size(3);
  Values penalties, rows;
  for (int64_t query = 0; query < pixels; ++query) {
    for (int64_t key = 0; key < pixels; ++key) {
      const auto down =
          steps_to(key / width, query / width, q.size(1), o.kernel_size[0], o.dilation[0]);
      const auto across =
          steps_to(key % width, query % width, width, o.kernel_size[1], o.dilation[1]);
      penalties.push_back(down && across ? 0 : -1e4);
      rows.push_back((down.value_or(0) + o.kernel_size[0] - 1) * (2 * o.kernel_size[1] - 1) +
                     across.value_or(0) + o.kernel_size[1] - 1);
    }
  }
  const auto tokens = [&](const Tensor& x) { return reshape(x, {q.size(0), pixels, heads, -1}); };
  Tensor scores = matmul(transpose(tokens(q), 1, 2), permute(tokens(k), {0, 2, 3, 1})) *
                      o.scale.value_or(1 / std::sqrt(q.size(4))) +
                  from_values(penalties, {pixels, pixels}, q.options());
  if (o.bias_table.defined()) {
    const Tensor places = from_values(rows, {pixels * pixels}, q.options(DType::i64));
    scores += reshape(take(reshape(o.bias_table, {heads, -1}), 1, places), {heads, pixels, pixels});
  }
  return reshape(mixed(transpose(softmax(scores, -1), 1, 2), tokens(v)), v.shape());
}
