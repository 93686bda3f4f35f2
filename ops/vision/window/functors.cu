// Partition and merge are one copy in either direction. A row is one line of one window: its tokens
// are neighbours in the map too, apart from the one place where the roll wraps round.
#include <vistape/ops/vision/window/grid.h>

namespace vt::detail {
namespace {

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

}  // namespace

Tensor move_tokens(std::string_view op, const WindowGrid& grid, const Tensor& x, const Shape& shape,
                   bool merges) {
  const Tensor y = empty(shape, x.options());
  const int64_t lines = (merges ? x : y).size(0) * grid.window;
  dispatch_packed(op, x.dtype(), shape[3], [&]<class T, int V>() {
    const auto run = [&]<bool kMerge>() {
      launch_grid(x.device(), {lines, grid.window * shape[3] / V, V},
                  MoveLine<T, V, kMerge>{grid, grid.across(), grid.down(), shape[3] / V,
                                         reinterpret_cast<const Pack<T, V>*>(x.data<T>()),
                                         reinterpret_cast<Pack<T, V>*>(y.mutable_data<T>())});
    };
    merges ? run.template operator()<true>() : run.template operator()<false>();
  });
  return record(op, {x}, y, [=, before = x.shape()](const Tensor& dy, Gradients& grads) {
    grads.add(0, move_tokens(op, grid, dy, before, !merges));
  });
}

}  // namespace vt::detail
