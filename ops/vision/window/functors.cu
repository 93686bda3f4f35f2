// Partition and merge are one copy in either direction. A row is one line of one window: its tokens
// are neighbours in the map too, apart from the one place where the roll wraps round.
#include <cmath>

#include <vistape/ops/ops.h>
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

// Elements count (window, s, t) for the masks; the first (s, t) have a row of the table too.
struct TokenPairs {
  WindowGrid grid;
  int64_t tokens;
  int64_t* rows;
  float* masks;
  VT_HD void operator()(int64_t i) const {
    masks[i] = grid.mask(i / tokens / tokens, i / tokens % tokens, i % tokens);
    if (i < tokens * tokens) rows[i] = grid.table_row(i / tokens, i % tokens);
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

Tensor attention_by_products(const WindowGrid& grid, const std::vector<Tensor>& qkv,
                             const Tensor& table) {
  const int64_t tokens = qkv[0].size(1), heads = qkv[0].size(2), size = qkv[0].size(3);
  const Tensor rows = empty({tokens * tokens}, table.options(DType::i64));
  const Tensor masks = empty({grid.per_sample(), 1, tokens, tokens}, table.options(DType::f32));
  launch(table.device(), masks.numel(),
         TokenPairs{grid, tokens, rows.mutable_data<int64_t>(), masks.mutable_data<float>()}, 32);
  const Tensor bias =
      reshape(take(transpose(table, 0, 1), 1, rows), {heads, tokens, tokens}) + masks;
  const auto by_head = [&](const Tensor& x) {
    return reshape(transpose(x, 1, 2),
                   {x.size(0) / grid.per_sample(), grid.per_sample(), heads, tokens, size});
  };
  const Tensor scores =
      matmul(by_head(qkv[0]) * (1 / std::sqrt(size)), by_head(qkv[1]), {.transpose_b = true});
  const Tensor mixed = matmul(softmax(scores + bias, -1), by_head(qkv[2]));
  return transpose(reshape(mixed, {qkv[0].size(0), heads, tokens, size}), 1, 2);
}

}  // namespace vt::detail
