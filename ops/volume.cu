#include <vistape/ops/volume.h>

#include <vistape/engine/graph.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/columns.h>
#include <vistape/tensor/copy.h>
#include <vistape/tensor/pack.h>

namespace vt {
namespace {

constexpr Layout kLast = Layout::channels_last;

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

}  // namespace

Tensor concat_volume(const Tensor& left, const Tensor& right, int64_t disparities) {
  constexpr std::string_view kOp = "concat_volume";
  const TensorOptions options = left.options(detail::float_inputs(kOp, {left, right}), kLast);
  detail::require_rank(kOp, "each input", left, 4, "[N, C, H, W]");
  require(left.shape() == right.shape(), kOp, "the inputs must have one shape, got ", left.shape(),
          " and ", right.shape());
  detail::require_option(kOp, "disparities", disparities, 1);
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
