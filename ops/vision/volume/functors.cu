#include <vistape/ops/support/op.h>
#include <vistape/ops/vision/volume/kernels.h>
#include <vistape/tensor/backend/totals.h>

namespace vt::detail {
namespace {

struct Geometry {
  int64_t channels, depth, height, width;
};

template <class T, int V>
struct Pair {
  Geometry g;
  const T *left, *right;
  T* volume;
  // A row of the launch is one row of the volume; its columns are (x, side, pack).
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const auto packs = static_cast<int>(g.channels / V);
    const int64_t d = row / g.height % g.depth;
    const int64_t start = (row / g.height / g.depth * g.height + row % g.height) * g.width;
    lanes.move(
        [&](int64_t i) {
          const int64_t x = i / (2 * packs), pack = i - x * 2 * packs;
          const T* from = pack < packs ? left + (start + x) * g.channels + pack * V
                                       : right + (start + x - d) * g.channels + (pack - packs) * V;
          return load_raw<V>(x >= d ? from : nullptr, 0);
        },
        [&](int64_t i, const RawPack<T, V>& held) {
          store(volume + row * g.width * 2 * g.channels + i * V, held.widened());
        });
  }
};

template <class T, int V>
struct PairBackward {
  Geometry g;
  bool of_right;
  const T* dy;
  T* gradient;
  VT_HD void operator()(int64_t pixel, Lanes lanes) const {
    const int64_t plane = g.height * g.width;
    const int64_t x = pixel % g.width;
    const T* first = dy + (pixel / plane * g.depth * plane + pixel % plane) * 2 * g.channels +
                     (of_right ? g.channels : 0);
    const int64_t step = (of_right ? plane + 1 : plane) * 2 * g.channels;
    const int64_t seen = smaller(g.depth, of_right ? g.width - x : x + 1);
    for (const int64_t pack : lanes) {
      Pack<Compute<T>, V> total = {};
      for (int64_t d = 0; d < seen; ++d) total += load<V>(first + d * step + pack * V);
      store(gradient + pixel * g.channels + pack * V, total);
    }
  }
};

// A row of the launch is one row of the volume; its columns are (x, group).
template <class T, int V>
struct Match {
  Geometry g;
  int groups;
  const T *left, *right;
  T* volume;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const int64_t size = g.channels / groups;
    const int64_t shift = row / g.height % g.depth * groups;
    const int64_t start =
        (row / g.height / g.depth * g.height + row % g.height) * g.width * g.channels;
    const Compute<T> share = 1 / Compute<T>(size);
    for (const int64_t i : lanes) {
      Compute<T> total = 0;
      for (int64_t c = 0; c < size && i >= shift; c += V) {
        total += load<V>(left + start + i * size + c)
                     .dot(load<V>(right + start + (i - shift) * size + c));
      }
      volume[row * g.width * groups + i] = T(total * share);
    }
  }
};

template <class T, int V>
struct MatchBackward {
  Geometry g;
  int groups;
  bool of_right;
  const T *other, *dy;
  T* gradient;
  VT_HD void operator()(int64_t pixel, Lanes lanes) const {
    const int64_t plane = g.height * g.width;
    const int64_t size = g.channels / groups;
    const int64_t seen =
        smaller(g.depth, of_right ? g.width - pixel % g.width : pixel % g.width + 1);
    const T* first = dy + (pixel / plane * g.depth * plane + pixel % plane) * groups;
    for (const int64_t pack : lanes) {
      const T* slopes = first + pack * V / size;
      Pack<Compute<T>, V> total = {};
      for (int64_t d = 0; d < seen; ++d) {
        total += load<V>(other + (of_right ? pixel + d : pixel - d) * g.channels + pack * V) *
                 Compute<T>(slopes[d * (of_right ? plane + 1 : plane) * groups]);
      }
      store(gradient + pixel * g.channels + pack * V, total * (1 / Compute<T>(size)));
    }
  }
};

}  // namespace

Tensor correlation_volume_by_functors(const Tensor& left, const Tensor& right, const Shape& shape) {
  constexpr const char* kOp = "correlation_volume";
  const Geometry g{left.size(1), shape[2], shape[3], shape[4]};
  const auto groups = static_cast<int>(shape[1]);
  const Tensor volume = empty(shape, left.options(kNhwc));
  dispatch_packed(kOp, left.dtype(), g.channels / groups, [&]<class T, int V>() {
    launch_grid(left.device(),
                {shape[0] * g.depth * g.height, g.width * groups, g.channels / groups},
                Match<T, V>{g, groups, left.data<T>(kNhwc), right.data<T>(kNhwc),
                            volume.mutable_data<T>(kNhwc)});
  });
  return record(kOp, {left, right}, volume, [=](const Tensor& gradient, Gradients& grads) {
    const Tensor dy = channels_last(gradient);
    for (const int side : {0, 1}) {
      if (!grads.needed(side)) continue;
      const Tensor& other = side == 1 ? left : right;
      const Tensor sums = empty(other.shape(), other.options(kNhwc));
      dispatch_packed(
          "correlation_volume.backward", dy.dtype(), g.channels / groups, [&]<class T, int V>() {
            launch_rows(dy.device(), {sums.numel() / g.channels, g.channels / V, V * g.depth},
                        MatchBackward<T, V>{g, groups, side == 1, other.data<T>(kNhwc),
                                            dy.data<T>(kNhwc), sums.mutable_data<T>(kNhwc)});
          });
      grads.add(side, sums);
    }
  });
}

Tensor concat_volume_by_functors(const Tensor& left, const Tensor& right, const Shape& shape) {
  constexpr const char* kOp = "concat_volume";
  const Geometry g{left.size(1), shape[2], shape[3], shape[4]};
  const int64_t pixels = shape[0] * g.height * g.width;
  const Tensor volume = empty(shape, left.options(kNhwc));
  dispatch_packed(kOp, left.dtype(), g.channels, [&]<class T, int V>() {
    launch_grid(
        left.device(), {shape[0] * g.depth * g.height, g.width * 2 * g.channels / V, V},
        Pair<T, V>{g, left.data<T>(kNhwc), right.data<T>(kNhwc), volume.mutable_data<T>(kNhwc)});
  });
  const auto backward = [=, map = left.shape()](const Tensor& gradient, Gradients& grads) {
    const Tensor dy = channels_last(gradient);
    for (const int side : {0, 1}) {
      if (!grads.needed(side)) continue;
      const Tensor sums = empty(map, dy.options(kNhwc));
      dispatch_packed(kOp, dy.dtype(), g.channels, [&]<class T, int V>() {
        launch_rows(
            dy.device(), {pixels, g.channels / V, V * g.depth},
            PairBackward<T, V>{g, side == 1, dy.data<T>(kNhwc), sums.mutable_data<T>(kNhwc)});
      });
      grads.add(side, sums);
    }
  };
  return record(kOp, {left, right}, volume, backward);
}

}  // namespace vt::detail
