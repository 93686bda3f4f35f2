#include <vistape/engine/graph.h>
#include <vistape/engine/profiler.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/columns.h>
#include <vistape/ops/volume.h>
#include <vistape/tensor/copy.h>
#include <vistape/tensor/pack.h>

namespace vt {
namespace {

using detail::kLast;

struct Geometry {
  int64_t channels, depth, height, width;
};

template <class T, int V>
struct Pair {
  Geometry g;
  const T *left, *right;
  T* volume;
  VT_HD void operator()(int64_t voxel, Lanes lanes) const {
    const int64_t plane = g.height * g.width;
    const int64_t d = voxel / plane % g.depth;
    const int64_t pixel = voxel / plane / g.depth * plane + voxel % plane;
    const bool seen = voxel % g.width >= d;
    T* out = volume + voxel * 2 * g.channels;
    for (const int64_t pack : lanes) {
      const Pack<Compute<T>, V> nothing = {};
      store(out + pack * V, seen ? load<V>(left + pixel * g.channels + pack * V) : nothing);
      store(out + g.channels + pack * V,
            seen ? load<V>(right + (pixel - d) * g.channels + pack * V) : nothing);
    }
  }
};

template <class T>
struct PairBackward {
  Geometry g;
  bool of_right;
  const T* dy;
  Compute<T>* gradient;
  VT_HD void operator()(int64_t pixel, Lanes lanes) const {
    const int64_t plane = g.height * g.width;
    const int64_t x = pixel % g.width;
    const T* first = dy + (pixel / plane * g.depth * plane + pixel % plane) * 2 * g.channels +
                     (of_right ? g.channels : 0);
    const int64_t step = (of_right ? plane + 1 : plane) * 2 * g.channels;
    detail::sum_columns(lanes, 0, smaller(g.depth, of_right ? g.width - x : x + 1),
                        gradient + pixel * g.channels,
                        [&](int64_t d, int64_t c) { return Compute<T>(first[d * step + c]); });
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

TensorOptions options_for_pair(std::string_view op, const Tensor& left, const Tensor& right,
                               int64_t disparities) {
  detail::require_rank(op, "each input", left, 4, "[N, C, H, W]");
  require(left.shape() == right.shape(), op, "the inputs must have one shape, got ", left.shape(),
          " and ", right.shape());
  detail::require_option(op, "disparities", disparities, 1);
  return left.options(detail::float_inputs(op, {left, right}), kLast);
}

}  // namespace

Tensor correlation_volume(const Tensor& left, const Tensor& right, int64_t disparities,
                          int64_t groups) {
  constexpr std::string_view kOp = "correlation_volume";
  const ProfileRange range(kOp);
  const TensorOptions options = options_for_pair(kOp, left, right, disparities);
  detail::require_option(kOp, "groups", groups, 1);
  require(left.size(1) > 0 && left.size(1) % groups == 0, kOp,
          "the channels must be a positive multiple of groups, got ", left.shape(), " in ", groups,
          " group(s)");
  const Geometry g{left.size(1), disparities, left.size(2), left.size(3)};
  const auto parts = static_cast<int>(groups);
  const Tensor a = detail::converted(left, options);
  const Tensor b = detail::converted(right, options);
  const Tensor volume = empty({left.size(0), groups, g.depth, g.height, g.width}, options);
  dispatch_packed(kOp, options.dtype, g.channels / groups, [&]<class T, int V>() {
    launch_grid(
        options.device, {left.size(0) * g.depth * g.height, g.width * groups, g.channels / groups},
        Match<T, V>{g, parts, a.data<T>(kLast), b.data<T>(kLast), volume.mutable_data<T>(kLast)});
  });
  return record(kOp, {left, right}, volume, [=](const Tensor& gradient, Gradients& grads) {
    const Tensor dy = detail::channels_last(gradient);
    for (const int side : {0, 1}) {
      if (!grads.needed(side)) continue;
      const Tensor sums = empty(a.shape(), options);
      dispatch_packed(
          "correlation_volume", options.dtype, g.channels / parts, [&]<class T, int V>() {
            launch_rows(options.device, {a.numel() / g.channels, g.channels / V, V * g.depth},
                        MatchBackward<T, V>{g, parts, side == 1,
                                            (side == 1 ? a : b).template data<T>(kLast),
                                            dy.data<T>(kLast), sums.mutable_data<T>(kLast)});
          });
      grads.add(side, sums);
    }
  });
}

Tensor concat_volume(const Tensor& left, const Tensor& right, int64_t disparities) {
  constexpr std::string_view kOp = "concat_volume";
  const ProfileRange range(kOp);
  const TensorOptions options = options_for_pair(kOp, left, right, disparities);
  const Geometry g{left.size(1), disparities, left.size(2), left.size(3)};
  const int64_t pixels = left.size(0) * g.height * g.width;
  const Tensor a = detail::converted(left, options);
  const Tensor b = detail::converted(right, options);
  const Tensor volume = empty({left.size(0), 2 * g.channels, g.depth, g.height, g.width}, options);
  dispatch_packed(kOp, options.dtype, g.channels, [&]<class T, int V>() {
    launch_rows(options.device, {pixels * g.depth, g.channels / V, 2 * V},
                Pair<T, V>{g, a.data<T>(kLast), b.data<T>(kLast), volume.mutable_data<T>(kLast)});
  });
  return record(kOp, {left, right}, volume,
                [g, pixels, shape = left.shape()](const Tensor& gradient, Gradients& grads) {
                  const Tensor dy = detail::channels_last(gradient);
                  for (const int side : {0, 1}) {
                    if (!grads.needed(side)) continue;
                    const Tensor sums = empty(shape, dy.options(compute_dtype(dy.dtype()), kLast));
                    dispatch_float("concat_volume", dy.dtype(), [&]<class T>() {
                      launch_rows(dy.device(), {pixels, g.channels, g.depth},
                                  PairBackward<T>{g, side == 1, dy.data<T>(kLast),
                                                  sums.mutable_data<Compute<T>>(kLast)});
                    });
                    grads.add(side, sums);
                  }
                });
}

}  // namespace vt
