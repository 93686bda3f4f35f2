#include <vistape/ops/vision/pyramid/taps.h>
#include <vistape/tensor/scatter.h>

namespace vt::detail {
namespace {

constexpr std::string_view kTapsOp = "correlation_taps";

// A pixel's taps are different cells of its own row of pairs, so backward needs no atomics.
template <class A, bool kBackward>
struct StoredTaps {
  Places<A> places;
  const A* from;
  A* to;
  VT_HD void operator()(int64_t pixel, Lanes lanes) const {
    for (const int64_t tap : lanes) {
      const int64_t cell = places.cell(pixel, static_cast<int>(tap));
      const int64_t pair = pixel * places.levels.cells + cell;
      const int64_t at = pixel * places.levels.taps() + tap;
      if (!kBackward) to[at] = cell < 0 ? 0 : from[pair];
      if (kBackward && cell >= 0) to[pair] += from[at];
    }
  }
};

// A row is a pixel, and its lanes sweep the channels in packs.
template <class A, int V>
struct ComputedTaps {
  Places<A> places;
  int64_t channels;
  const A *a, *b, *dtaps;
  A* result;  // The taps; or backward, the gradient of a.

  /// Calls visit(place among the taps, where its cell starts in b or -1).
  template <class Visit>
  VT_HD void for_each_tap(int64_t pixel, const Visit& visit) const {
    const Levels& levels = places.levels;
    const int64_t map = pixel / levels.pixels;
    int64_t tap = pixel * levels.taps();
    for (int level = 0; level < levels.count; ++level) {
      const auto [first, height, width] = levels.each[level];
      const int64_t top = places.y(pixel, level).low, left = places.x(pixel, level).low;
      for (int64_t row = top; row < top + levels.down; ++row) {
        const int64_t line = (map * levels.cells + first + row * width) * channels;
        const int64_t end = row >= 0 && row < height ? width : 0;
        for (int64_t column = left; column < left + levels.across; ++column)
          visit(tap++, column >= 0 && column < end ? line + column * channels : -1);
      }
    }
  }

  VT_HD void operator()(int64_t pixel, Lanes lanes) const {
    for_each_tap(pixel, [&](int64_t tap, int64_t cell) {
      Pack<A, V> products = {};
      if (cell >= 0) {
        for (const int64_t pack : lanes)
          products += load<V>(a + pixel * channels + pack * V) * load<V>(b + cell + pack * V);
      }
      const A total = lanes.sum(products.sum());
      if (lanes.leads()) result[tap] = total;
    });
  }

  VT_HD void operator()(int64_t pixel, Lanes lanes, Scatter<A> db) const {
    for (const int64_t pack : lanes) {
      const Pack<A, V> mine = load<V>(a + pixel * channels + pack * V);
      Pack<A, V> total = {};
      for_each_tap(pixel, [&](int64_t tap, int64_t cell) {
        if (cell < 0) return;
        total += load<V>(b + cell + pack * V) * dtaps[tap];
        if (db.wanted()) db.add(cell + pack * V, mine * dtaps[tap]);
      });
      store(result + pixel * channels + pack * V, total);
    }
  }
};

// Calls body.operator()<A, V>() for f32 or f64.
template <class Body>
void dispatch_wide(DType dtype, int64_t channels, const Body& body) {
  dispatch_packed(kTapsOp, dtype, channels, [&]<class T, int V>() {
    if constexpr (std::is_same_v<T, Compute<T>>) body.template operator()<T, V>();
  });
}

}  // namespace

Tensor stored_taps(const Levels& levels, const Tensor& pairs, const Tensor& places) {
  const Rows rows{levels.maps * levels.pixels, levels.taps(), 32};
  const auto move = [=]<bool kBackward>(const Tensor& from, const Tensor& to) {
    dispatch_wide(to.dtype(), 1, [&]<class A, int>() {
      launch_grid(to.device(), rows,
                  StoredTaps<A, kBackward>{
                      {levels, places.data<A>(kNhwc)}, from.data<A>(), to.mutable_data<A>()});
    });
  };
  const Tensor taps = empty({rows.count, rows.width}, pairs.options());
  move.operator()<false>(pairs, taps);
  // Every lookup adds to the one sum, so the pairs' gradient is zeroed once.
  return record(kTapsOp, {pairs}, taps, [move](const Tensor& dtaps, Gradients& grads) {
    move.operator()<true>(dtaps, grads.buffer(0));
  });
}

Tensor computed_taps(const Levels& levels, const Tensor& a, const Tensor& b, const Tensor& places) {
  const auto run = [=](const Tensor& dtaps, const Tensor& result, const Tensor& db) {
    const int64_t channels = a.size(2);
    dispatch_wide(a.dtype(), channels, [&]<class A, int V>() {
      const Rows rows{levels.maps * levels.pixels, channels / V, levels.taps() * V};
      const ComputedTaps<A, V> functor{{levels, places.data<A>(kNhwc)},
                                       channels,
                                       a.data<A>(),
                                       b.data<A>(),
                                       data_or_null<A>(dtaps),
                                       result.mutable_data<A>()};
      if (!dtaps.defined()) return launch_rows(a.device(), rows, functor);
      scatter_add<A>(a.device(), db, {rows, levels.maps}, functor);
    });
    return result;
  };
  const Tensor taps = run({}, empty({levels.maps * levels.pixels, levels.taps()}, a.options()), {});
  return record(kTapsOp, {a, b}, taps, [=](const Tensor& dtaps, Gradients& grads) {
    grads.add(
        0, run(dtaps, empty(a.shape(), a.options()), grads.needed(1) ? grads.buffer(1) : Tensor()));
  });
}

}  // namespace vt::detail
