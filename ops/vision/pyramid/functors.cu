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
  /// Along one axis, the weight of the lower or of the higher tap.
  VT_HD static A weight(A fraction, int is_higher) {
    return is_higher != 0 ? fraction : 1 - fraction;
  }
};

template <class T, class A = Compute<T>>
struct BlendForward {
  Blend<A> b;
  const A* taps;
  T* out;
  VT_HD void operator()(int64_t pixel, Lanes lanes) const {
    const Levels& levels = b.places.levels;
    for (const int64_t lane : lanes) {
      const int output = static_cast<int>(lane), level = output / (b.wide * b.high);
      const int u = output / b.high % b.wide, v = output % b.high;
      const A x = b.places.x(pixel, level).fraction, y = b.places.y(pixel, level).fraction;
      const A* first = taps + pixel * levels.taps() + (level * levels.down + v) * levels.across + u;
      A total = 0;
      VT_UNROLL
      for (int corner = 0; corner < 4; ++corner) {
        const int right = corner % 2, below = corner / 2;
        if (below < levels.down)
          total += b.weight(x, right) * b.weight(y, below) * first[below * levels.across + right];
      }
      out[pixel * b.outputs() + output] = static_cast<T>(total);
    }
  }
};

// A tap gathers from the outputs that read it, and adds its share to the place's gradient.
template <class T, class A = Compute<T>>
struct BlendBackward {
  Blend<A> b;
  const T* dy;
  const A* taps;
  A *dtaps, *dplaces;  // Null if not needed.
  VT_HD void operator()(int64_t pixel, Lanes lanes) const {
    const Levels& levels = b.places.levels;
    Pack<A, 2> slopes = {};
    for (const int64_t lane : lanes) {
      const int tap = static_cast<int>(lane), line = tap / levels.across,
                level = line / levels.down;
      const A x = b.places.x(pixel, level).fraction, y = b.places.y(pixel, level).fraction;
      A total = 0;
      Pack<A, 2> by_place = {};
      VT_UNROLL
      for (int corner = 0; corner < 4; ++corner) {
        const int right = corner % 2, below = corner / 2;
        const int u = tap % levels.across - right, v = line % levels.down - below;
        if (u < 0 || u >= b.wide || v < 0 || v >= b.high) continue;
        const A given = dy[pixel * b.outputs() + (level * b.wide + u) * b.high + v];
        total += b.weight(x, right) * b.weight(y, below) * given;
        by_place += Pack<A, 2>{A(2 * right - 1) * b.weight(y, below),
                               A(2 * below - 1) * b.weight(x, right)} *
                    given;
      }
      const bool is_number = x == x && y == y;
      const int64_t at = pixel * levels.taps() + tap;
      if (dtaps != nullptr) dtaps[at] = is_number ? total : 0;
      if (dplaces != nullptr && is_number) slopes += by_place * (taps[at] * b.places.shrink(level));
    }
    if (dplaces == nullptr) return;
    const Pack<A, 2> sums = {lanes.sum(slopes[0]), lanes.sum(slopes[1])};
    if (lanes.leads())
      levels.along_rows ? void(dplaces[pixel] = sums[0]) : store(dplaces + 2 * pixel, sums);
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
    const Tensor dtaps =
        grads.needed(0) ? empty({rows.count, levels.taps()}, places.options()) : Tensor();
    const Tensor dplaces =
        grads.needed(1) ? empty(places.shape(), places.options(kNhwc)) : Tensor();
    dispatch_float("correlation_lookup", dtype, [&]<class T>() {
      using A = Compute<T>;
      launch_rows(dy.device(), {rows.count, levels.taps(), 32},
                  BlendBackward<T>{{{levels, places.data<A>(kNhwc)}},
                                   dy.data<T>(kNhwc),
                                   data_or_null<A>(saved),
                                   mutable_data_or_null<A>(dtaps),
                                   mutable_data_or_null<A>(dplaces, kNhwc)});
    });
    grads.add(0, dtaps);
    grads.add(1, dplaces);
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
