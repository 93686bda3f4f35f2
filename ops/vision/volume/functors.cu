#include <vistape/ops/support/op.h>
#include <vistape/ops/vision/volume/kernels.h>

namespace vt::detail {
namespace {

// A row of a forward launch is one row of the volume, which has `cell` channels.
struct Geometry {
  int64_t channels, cell, depth, height, width;

  VT_HD int64_t disparity(int64_t row) const { return row / height % depth; }
  /// Where that row starts in the maps.
  VT_HD int64_t start(int64_t row) const {
    return (row / height / depth * height + row % height) * width * channels;
  }
};

// Its columns are (x, side, pack).
template <class T, int V>
struct Pair {
  Geometry g;
  const T *left, *right;
  T* volume;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const auto packs = static_cast<int>(g.channels / V);
    const int64_t d = g.disparity(row), start = g.start(row);
    lanes.move(
        [&](int64_t i) {
          const int64_t x = i / (2 * packs), pack = i - x * 2 * packs;
          const T* from = pack < packs ? left + start + x * g.channels + pack * V
                                       : right + start + (x - d) * g.channels + (pack - packs) * V;
          return load_raw<V>(x >= d ? from : nullptr, 0);
        },
        [&](int64_t i, const auto& pack) {
          store(volume + row * g.width * g.cell + i * V, pack.widened());
        });
  }
};

// Its columns are (x, group).
template <class T, int V>
struct Match {
  Geometry g;
  const T *left, *right;
  T* volume;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const int64_t size = g.channels / g.cell, shift = g.disparity(row) * g.cell,
                  start = g.start(row);
    const Compute<T> share = 1 / Compute<T>(size);
    for (const int64_t i : lanes) {
      Compute<T> total = 0;
      for (int64_t c = 0; c < size && i >= shift; c += V) {
        total += load<V>(left + start + i * size + c)
                     .dot(load<V>(right + start + (i - shift) * size + c));
      }
      volume[row * g.width * g.cell + i] = T(total * share);
    }
  }
};

// A pixel of one map gathers from the cell that reads it at each disparity.
template <class T, int V, bool kMultiplies>
struct MapGradient {
  Geometry g;
  bool of_right;
  const T *other, *dy;
  T* gradient;
  VT_HD void operator()(int64_t pixel, Lanes lanes) const {
    const int64_t plane = g.height * g.width, x = pixel % g.width;
    const int64_t size = kMultiplies ? g.channels / g.cell : 1;
    const int64_t seen = smaller(g.depth, of_right ? g.width - x : x + 1);
    const int64_t step = (of_right ? plane + 1 : plane) * g.cell;
    const T* first = dy + (pixel / plane * g.depth * plane + pixel % plane) * g.cell +
                     (of_right && !kMultiplies ? g.channels : 0);
    for (const int64_t pack : lanes) {
      const T* given = first + pack * V / size;
      Pack<Compute<T>, V> total = {};
      for (int64_t d = 0; d < seen; ++d) {
        const int64_t met = (of_right ? pixel + d : pixel - d) * g.channels + pack * V;
        total += kMultiplies ? load<V>(other + met) * Compute<T>(given[d * step])
                             : load<V>(given + d * step);
      }
      store(gradient + pixel * g.channels + pack * V, total * (1 / Compute<T>(size)));
    }
  }
};

template <bool kMultiplies>
Tensor volume_of(std::string_view op, const Tensor& left, const Tensor& right, const Shape& shape) {
  const Geometry g{left.size(1), shape[1], shape[2], shape[3], shape[4]};
  const int64_t together = kMultiplies ? g.channels / g.cell : g.channels;
  const Tensor volume = empty(shape, left.options(kNhwc));
  dispatch_packed(op, left.dtype(), together, [&]<class T, int V>() {
    using Fill = std::conditional_t<kMultiplies, Match<T, V>, Pair<T, V>>;
    const int64_t each = kMultiplies ? together : V;  // The maps' elements for a column.
    launch_grid(
        left.device(),
        {shape[0] * g.depth * g.height, g.width * g.channels * (kMultiplies ? 1 : 2) / each, each},
        Fill{g, left.data<T>(kNhwc), right.data<T>(kNhwc), volume.mutable_data<T>(kNhwc)});
  });
  const Tensor others[2] = {kMultiplies ? right : Tensor(), kMultiplies ? left : Tensor()};
  return record(
      op, {left, right}, volume, [=, map = left.shape()](const Tensor& given, Gradients& grads) {
        const Tensor dy = channels_last(given);
        for (const int side : {0, 1}) {
          if (!grads.needed(side)) continue;
          const Tensor sums = empty(map, dy.options(kNhwc));
          dispatch_packed(
              std::string(op) + ".backward", dy.dtype(), together, [&]<class T, int V>() {
                launch_rows(dy.device(), {map.with(1, 1).numel(), g.channels / V, V * g.depth},
                            MapGradient<T, V, kMultiplies>{
                                g, side == 1, data_or_null<T>(others[side], kNhwc),
                                dy.data<T>(kNhwc), sums.mutable_data<T>(kNhwc)});
              });
          grads.add(side, sums);
        }
      });
}

}  // namespace

Tensor volume_by_functors(std::string_view op, bool multiplies, const Tensor& left,
                          const Tensor& right, const Shape& shape) {
  return (multiplies ? volume_of<true> : volume_of<false>)(op, left, right, shape);
}

}  // namespace vt::detail
