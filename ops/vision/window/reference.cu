// Windows are counted row by row across the batch; window w starts at pixel (top, left) of sample
// n.
#include <vistape/ops/softmax.h>
#include <vistape/ops/support/reference.h>
#include <vistape/ops/vision/window/grid.h>

namespace vt::detail {
namespace {

// y[w, a, b, c] = x[n, (top + a + shift) mod H, (left + b + shift) mod W, c].
struct Partition {
  WindowGrid g;
  VT_HD void operator()(Output& y, const Input* in) const {
    const auto [w, a, b, c, _] = y.at;
    const int64_t top = w / g.across() % g.down() * g.window, left = w % g.across() * g.window;
    y.add(in[0](w / g.per_sample(), (top + a + g.shift) % g.height, (left + b + g.shift) % g.width,
                c),
          1);
  }
};

// The inverse.
struct Merge {
  WindowGrid g;
  VT_HD void operator()(Output& y, const Input* in) const {
    const auto [n, i, j, c, _] = y.at;
    const int64_t row = (i + g.height - g.shift) % g.height,
                  column = (j + g.width - g.shift) % g.width;
    const int64_t w = (n * g.down() + row / g.window) * g.across() + column / g.window;
    y.add(in[0](w, row % g.window, column % g.window, c), 1);
  }
};

// scores[w, h, s, t] = q[w, s, h] . k[w, t, h] / sqrt(size) + table[s - t, h], and 100 less if only
// the roll brought the tokens s and t together.
struct ScoreFormula {
  WindowGrid g;
  VT_HD void operator()(Output& y, const Input* in) const {
    const auto [w, h, s, t, _] = y.at;
    const Input &q = in[0], &k = in[1], &table = in[2];
    for (int64_t c = 0; c < q.size[3]; ++c)
      y.add(q(w, s, h, c), k(w, t, h, c), 1 / std::sqrt(1.0 * q.size[3]));
    y.add(table(g.table_row(s, t), h), 1);
    y.add(g.mask(w, s, t));
  }
};

// y[w, s, h, c] = sum over t of softmax(scores)[w, h, s, t] * v[w, t, h, c].
struct MixFormula {
  VT_HD void operator()(Output& y, const Input* in) const {
    const auto [w, s, h, c, _] = y.at;
    for (int64_t t = 0; t < in[1].size[1]; ++t) y.add(in[0](w, h, s, t), in[1](w, t, h, c));
  }
};

}  // namespace

Tensor move_tokens_reference(std::string_view op, const WindowGrid& grid, const Tensor& x,
                             const Shape& shape, bool merges) {
  return to(merges ? by_reference(op, Merge{grid}, shape, {x})
                   : by_reference(op, Partition{grid}, shape, {x}),
            x.dtype());
}

Tensor attention_reference(const WindowGrid& grid, const std::vector<Tensor>& qkv,
                           const Tensor& table) {
  const Shape& shape = qkv[0].shape();
  const Tensor scores =
      by_reference("window_attention", ScoreFormula{grid}, {shape[0], shape[2], shape[1], shape[1]},
                   {qkv[0], qkv[1], table});
  return by_reference("window_attention", MixFormula{}, shape, {softmax(scores, -1), qkv[2]});
}

}  // namespace vt::detail
