// Pooling commutes with the product, so it is b that is pooled, and one matrix product makes every
// level's pairs.
#include <vistape/ops/ops.h>
#include <vistape/ops/support/packing.h>
#include <vistape/ops/vision/pyramid/taps.h>

namespace vt::detail {
namespace {

// Output (u, v) of a level reads the taps from (row v, column u) to (v + 1, u + 1). Along rows
// there is one row of taps, and it has all the weight.
template <class A>
struct Blend {
  Places<A> places;
  int wide = places.levels.across - 1, high = larger(places.levels.down - 1, 1);

  VT_HD int outputs() const { return places.levels.count * wide * high; }

  /// Calls visit(place among the taps, weight, its slopes by x and y) for the output's taps.
  template <class Visit>
  VT_HD void for_each_corner(int64_t pixel, int output, const Visit& visit) const {
    const Levels& levels = places.levels;
    const int level = output / (wide * high), u = output / high % wide, v = output % high;
    const A x = places.x(pixel, level).fraction, y = places.y(pixel, level).fraction;
    const int64_t first = pixel * levels.taps() + (level * levels.down + v) * levels.across + u;
    VT_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      const int right = corner % 2, below = corner / 2;
      const A by_x = right != 0 ? x : 1 - x, by_y = below != 0 ? y : 1 - y;
      if (below < levels.down) {
        visit(first + below * levels.across + right, by_x * by_y,
              A(2 * right - 1) * by_y * places.shrink(level),
              A(2 * below - 1) * by_x * places.shrink(level));
      }
    }
  }
};

template <class T>
struct BlendForward {
  using A = Compute<T>;
  Blend<A> blend;
  const A* taps;
  T* y;
  VT_HD void operator()(int64_t pixel, Lanes lanes) const {
    for (const int64_t output : lanes) {
      A total = 0;
      blend.for_each_corner(pixel, static_cast<int>(output),
                            [&](int64_t tap, A weight, A, A) { total += weight * taps[tap]; });
      y[pixel * blend.outputs() + output] = static_cast<T>(total);
    }
  }
};

// A tap gathers from the outputs that read it.
template <class T>
struct TapGradients {
  using A = Compute<T>;
  Blend<A> blend;
  const T* dy;
  A* dtaps;
  VT_HD void operator()(int64_t pixel, Lanes lanes) const {
    const Levels& levels = blend.places.levels;
    for (const int64_t lane : lanes) {
      const int tap = static_cast<int>(lane), line = tap / levels.across;
      const int level = line / levels.down;
      const A x = blend.places.x(pixel, level).fraction, y = blend.places.y(pixel, level).fraction;
      A total = 0;
      VT_UNROLL
      for (int corner = 0; corner < 4; ++corner) {
        const int right = corner % 2, below = corner / 2;
        const int u = tap % levels.across - right, v = line % levels.down - below;
        if (u < 0 || u >= blend.wide || v < 0 || v >= blend.high) continue;
        total += (right != 0 ? x : 1 - x) * (below != 0 ? y : 1 - y) *
                 dy[pixel * blend.outputs() + (level * blend.wide + u) * blend.high + v];
      }
      dtaps[pixel * levels.taps() + tap] = x == x && y == y ? total : 0;
    }
  }
};

template <class T>
struct PlaceGradients {
  using A = Compute<T>;
  Blend<A> blend;
  const T* dy;
  const A* taps;
  A* dplaces;
  VT_HD void operator()(int64_t pixel, Lanes lanes) const {
    A slopes[2] = {};
    for (const int64_t output : lanes) {
      const A given = dy[pixel * blend.outputs() + output];
      blend.for_each_corner(pixel, static_cast<int>(output), [&](int64_t tap, A w, A by_x, A by_y) {
        slopes[0] += w == w ? given * taps[tap] * by_x : 0;
        slopes[1] += w == w ? given * taps[tap] * by_y : 0;
      });
    }
    const int axes = blend.places.levels.along_rows ? 1 : 2;
    for (int axis = 0; axis < axes; ++axis) {
      const A slope = lanes.sum(slopes[axis]);
      if (lanes.leads()) dplaces[pixel * axes + axis] = slope;
    }
  }
};

Tensor blended(const Levels& levels, const Tensor& taps, const Tensor& places, DType dtype) {
  constexpr std::string_view kOp = "correlation_lookup";
  const Rows rows{taps.size(0), Blend<float>{{levels, nullptr}}.outputs(), 32};
  const Tensor y = empty(places.shape().with(1, rows.width), places.options(dtype, kNhwc));
  dispatch_float(kOp, dtype, [&]<class T>() {
    using A = Compute<T>;
    launch_grid(y.device(), rows,
                BlendForward<T>{
                    {{levels, places.data<A>(kNhwc)}}, taps.data<A>(), y.mutable_data<T>(kNhwc)});
  });
  const Tensor saved = places.requires_grad() ? taps : Tensor();
  return record(kOp, {taps, places}, y, [=](const Tensor& dy, Gradients& grads) {
    dispatch_float("correlation_lookup", dtype, [&]<class T>() {
      using A = Compute<T>;
      const Blend<A> blend{{levels, places.data<A>(kNhwc)}};
      if (grads.needed(0)) {
        const Tensor dtaps = empty({rows.count, levels.taps()}, places.options());
        launch_grid(dy.device(), {rows.count, levels.taps(), 32},
                    TapGradients<T>{blend, dy.data<T>(kNhwc), dtaps.mutable_data<A>()});
        grads.add(0, dtaps);
      }
      if (!grads.needed(1)) return;
      const Tensor dplaces = empty(places.shape(), places.options(kNhwc));
      launch_rows(dy.device(), rows,
                  PlaceGradients<T>{blend, dy.data<T>(kNhwc), saved.data<A>(),
                                    dplaces.mutable_data<A>(kNhwc)});
      grads.add(1, dplaces);
    });
  });
}

// [maps, cells, C].
Tensor cells_of(const Tensor& x, bool along_rows) {
  return reshape(permute(x, {0, 2, 3, 1}), {x.size(0) * (along_rows ? x.size(2) : 1),
                                            x.size(3) * (along_rows ? 1 : x.size(2)), x.size(1)});
}

}  // namespace

LookUp pyramid_by_functors(const Tensor& a, const Tensor& b,
                           const CorrelationPyramidOptions& options, DType result) {
  const bool along_rows = options.along_rows;
  const Tensor own = cells_of(a, along_rows) / std::sqrt(static_cast<double>(a.size(1)));
  Levels levels{own.size(0), own.size(1), int(options.levels), int(options.radius), along_rows};
  std::vector<Tensor> parts;
  Tensor level = b;
  for (int i = 0; i < levels.count; ++i) {
    if (i > 0 && (level.size(3) < 2 || (!along_rows && level.size(2) < 2))) break;
    if (i > 0) level = avg_pool(level, {along_rows ? 1 : 2, 2});
    levels.each[i] = {levels.cells, along_rows ? 1 : level.size(2), level.size(3)};
    levels.cells += parts.emplace_back(cells_of(level, along_rows)).size(1);
  }
  levels.cells = packed_size(a.device(), a.dtype(), levels.cells);
  const Tensor other = fitted(concat(parts, 1), 1, levels.cells);

  // The pairs stay f32, since every lookup adds to their gradient.
  const Override wide(mode().precision, std::min(mode().precision, Precision::tf32));
  const bool stores =
      a.size(2) * a.size(3) * levels.cells * size_of(a.dtype()) <= options.most_bytes;
  const std::vector<Tensor> kept =
      stores ? std::vector{matmul(own, other, {.transpose_b = true})} : std::vector{own, other};
  return [=](const Tensor& given) {
    const Tensor places = to(given, kNhwc);
    const Tensor taps = stores ? stored_taps(levels, kept[0], detach(places))
                               : computed_taps(levels, kept[0], kept[1], detach(places));
    return blended(levels, taps, places, result);
  };
}

}  // namespace vt::detail
