// Partition and merge are one copy in either direction. A row is one line of one window: its tokens
// are neighbours in the map too, apart from the one place where the roll wraps round.
#include <vistape/engine/graph.h>
#include <vistape/ops/window_grid.h>
#include <vistape/tensor/launch.h>
#include <vistape/tensor/pack.h>

namespace vt {
namespace {

using detail::WindowGrid;

template <class T, int V, bool kMerge>
struct MoveLine {
  using Item = Pack<T, V>;
  WindowGrid grid;
  int across, down;
  int64_t packs;
  const Item* from;
  Item* to;

  VT_HD void operator()(int64_t line, Lanes lanes) const {
    const int64_t window = line / grid.window;
    const int64_t band = window / across;
    const int64_t n = band / down;
    const int y = grid.unrolled(static_cast<int>(band - n * down),
                                static_cast<int>(line - window * grid.window), grid.height);
    const int64_t map_row = (n * grid.height + y) * grid.width * packs;
    const int64_t start = ((window - band * across) * grid.window + grid.shift) * packs;
    const int64_t row_length = grid.width * packs;
    const auto place = [&](bool in_map, int64_t i) {
      return in_map ? map_row + start + (start + i < row_length ? i : i - row_length)
                    : line * grid.window * packs + i;
    };
    lanes.move([&](int64_t i) { return from[place(!kMerge, i)]; },
               [&](int64_t i, const Item& item) { to[place(kMerge, i)] = item; });
  }
};

template <bool kMerge>
Tensor move_tokens(const Tensor& x, const WindowGrid& grid) {
  constexpr std::string_view kOp = kMerge ? "window_merge" : "window_partition";
  const int64_t windows = kMerge ? x.size(0) : x.size(0) * grid.per_sample();
  const int64_t channels = x.size(3);
  const Tensor y =
      empty(kMerge ? Shape{windows / grid.per_sample(), grid.height, grid.width, channels}
                   : Shape{windows, grid.window, grid.window, channels},
            x.options());
  dispatch_packed(kOp, x.dtype(), channels, [&]<class T, int V>() {
    launch_grid(x.device(), {windows * grid.window, grid.window * channels / V, V},
                MoveLine<T, V, kMerge>{grid, grid.across(), grid.down(), channels / V,
                                       reinterpret_cast<const Pack<T, V>*>(x.data<T>()),
                                       reinterpret_cast<Pack<T, V>*>(y.mutable_data<T>())});
  });
  return record(kOp, {x}, y, [grid](const Tensor& dy, Gradients& grads) {
    grads.add(0, move_tokens<!kMerge>(dy, grid));
  });
}

}  // namespace

Tensor window_partition(const Tensor& x, const WindowOptions& options) {
  detail::require_rank("window_partition", "the map", x, 4, "[N, H, W, C]");
  return move_tokens<false>(x, WindowGrid::of("window_partition", x.size(1), x.size(2), options));
}

Tensor window_merge(const Tensor& windows, int64_t height, int64_t width,
                    const WindowOptions& options) {
  const WindowGrid grid = WindowGrid::of("window_merge", height, width, options);
  require(windows.rank() == 4 && windows.size(0) % grid.per_sample() == 0 &&
              windows.size(1) == grid.window && windows.size(2) == grid.window,
          "window_merge", "a ", height, "x", width, " map needs [N * ", grid.per_sample(), ", ",
          grid.window, ", ", grid.window, ", C], got ", windows.shape());
  return move_tokens<true>(windows, grid);
}

}  // namespace vt
