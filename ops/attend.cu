// Window attention's reference. A thread has one token of one head, and walks over the window's
// tokens with W channels in registers. The probabilities are kept for backward, with the query as
// their last axis so that neighbouring threads write neighbours.
#include <vistape/engine/graph.h>
#include <vistape/ops/bias.h>
#include <vistape/ops/special.h>
#include <vistape/ops/window_grid.h>
#include <vistape/tensor/copy.h>
#include <vistape/tensor/pack.h>

namespace vt::detail {
namespace {

struct Heads {
  WindowGrid grid;
  int64_t count, size;

  VT_HD int64_t tokens() const { return int64_t{grid.window} * grid.window; }
  VT_HD int64_t channels() const { return count * size; }
  VT_HD int64_t table_entry(int64_t head, int64_t rows_apart, int64_t columns_apart) const {
    return ((rows_apart + grid.window - 1) * (2 * grid.window - 1) + columns_apart + grid.window -
            1) *
               count +
           head;
  }
};

struct Token {
  int64_t index, pixel;
  int row, column;  // In the window.
  int side;         // Of the seams that the shift makes.
};

template <class A, int W>
struct Seat {
  const Heads& heads;
  int64_t head, sample, matrix;  // `matrix` is where the window's probabilities start.
  int top, left;
  Token me;

  VT_HD Seat(const Heads& all, int64_t index) : heads(all) {
    const int64_t group = index / all.tokens();
    const int64_t window = group / all.count;
    const int64_t token = index - group * all.tokens();
    head = group - window * all.count;
    matrix = group * all.tokens() * all.tokens();
    sample = window / all.grid.per_sample();
    top = static_cast<int>(window % all.grid.per_sample() / all.grid.across());
    left = static_cast<int>(window % all.grid.across());
    me = token_at(static_cast<int>(token / all.grid.window),
                  static_cast<int>(token % all.grid.window));
  }

  VT_HD Token token_at(int row, int column) const {
    const WindowGrid& g = heads.grid;
    const int y = g.unrolled(top, row, g.height);
    const int x = g.unrolled(left, column, g.width);
    return {int64_t{row} * g.window + column, (sample * g.height + y) * g.width + x, row, column,
            2 * (y < g.shift) + (x < g.shift)};
  }

  template <class Visit>
  VT_HD void for_each_token(const Visit& visit) const {
    for (int row = 0; row < heads.grid.window; ++row) {
      for (int column = 0; column < heads.grid.window; ++column) visit(token_at(row, column));
    }
  }

  // Where a token's head starts in part 0, 1 or 2 of qkv, or in the output if `part` is -1.
  VT_HD int64_t at(const Token& token, int part) const {
    return (part < 0 ? token.pixel : 3 * token.pixel + part) * heads.channels() + head * heads.size;
  }

  // out[token] = finish(token, the dot product of `mine` with that token's part).
  template <class Finish>
  VT_HD void dot(const A* mine, const A* qkv, int part, A* out, const Finish& finish) const {
    for (int64_t c = 0; c < heads.size; c += W) {
      const Pack<A, W> held = load<W>(mine + c);
      for_each_token([&](const Token& other) {
        A& result = out[other.index * heads.tokens()];
        const A total = (c > 0 ? result : 0) + held.dot(load<W>(qkv + at(other, part) + c));
        result = c + W < heads.size ? total : finish(other, total);
      });
    }
  }

  // out = the sum of the tokens' parts, weighted by scale * weights[token * step].
  VT_HD void mix(const A* weights, int64_t step, A scale, const A* from, int part, A* out) const {
    for (int64_t c = 0; c < heads.size; c += W) {
      Pack<A, W> total = {};
      for_each_token([&](const Token& other) {
        total += load<W>(from + at(other, part) + c) * weights[other.index * step];
      });
      store(out + c, total * scale);
    }
  }
};

template <class A, int W>
struct Attend {
  Heads heads;
  A scale;
  const A *qkv, *table;
  A *probabilities, *out;

  VT_HD void operator()(int64_t index) const {
    const Seat<A, W> seat(heads, index);
    const Token& me = seat.me;
    const int64_t step = heads.tokens();
    A* mine = probabilities + seat.matrix + me.index;
    A peak = -INFINITY;
    seat.dot(qkv + seat.at(me, 0), qkv, 1, mine, [&](const Token& key, A match) {
      const A score =
          match * scale +
          table[heads.table_entry(seat.head, me.row - key.row, me.column - key.column)] -
          A(key.side == me.side ? 0 : 100);
      peak = larger(peak, score);
      return score;
    });
    A total = 0;
    for (int64_t key = 0; key < step; ++key) total += exponential(mine[key * step] - peak);
    for (int64_t key = 0; key < step; ++key)
      mine[key * step] = exponential(mine[key * step] - peak) * (1 / total);
    seat.mix(mine, step, 1, qkv, 2, out + seat.at(me, -1));
  }
};

template <class A, int W>
struct AttendBackward {
  Heads heads;
  A scale;
  const A *qkv, *probabilities, *dy;
  A *dscores, *dqkv;
  bool as_key;  // The second launch, which needs every query's dscores.

  VT_HD void operator()(int64_t index) const {
    const Seat<A, W> seat(heads, index);
    const Token& me = seat.me;
    const int64_t step = heads.tokens();
    if (as_key) {
      const int64_t row = seat.matrix + me.index * step;
      seat.mix(dscores + row, 1, scale, qkv, 0, dqkv + seat.at(me, 1));
      seat.mix(probabilities + row, 1, 1, dy, -1, dqkv + seat.at(me, 2));
      return;
    }
    const A* chances = probabilities + seat.matrix + me.index;
    A* mine = dscores + seat.matrix + me.index;
    A pull = 0;
    seat.dot(dy + seat.at(me, -1), qkv, 2, mine, [&](const Token& key, A slope) {
      pull += slope * chances[key.index * step];
      return slope;
    });
    for (int64_t key = 0; key < step; ++key)
      mine[key * step] = chances[key * step] * (mine[key * step] - pull);
    seat.mix(mine, step, scale, qkv, 1, dqkv + seat.at(me, 0));
  }
};

// From the scores' gradients summed over windows, [head, key, query].
template <class A>
struct TableGradient {
  Heads heads;
  const A* by_pair;
  A* dtable;

  VT_HD void operator()(int64_t entry) const {
    const int64_t window = heads.grid.window;
    const int64_t down = entry / heads.count / (2 * window - 1) - (window - 1);
    const int64_t across = entry / heads.count % (2 * window - 1) - (window - 1);
    const A* pairs = by_pair + entry % heads.count * heads.tokens() * heads.tokens();
    A total = 0;
    for (int64_t row = larger<int64_t>(0, -down); row < smaller(window, window - down); ++row) {
      for (int64_t column = larger<int64_t>(0, -across); column < smaller(window, window - across);
           ++column) {
        const int64_t key = row * window + column;
        total += pairs[key * heads.tokens() + key + down * window + across];
      }
    }
    dtable[entry] = total;
  }
};

template <class Body>
void dispatch_width(DType dtype, int64_t head_size, const Body& body) {
  if (dtype == DType::f64) return body.template operator()<double, 1>();
  if (head_size % 8 != 0 || mode().reference_kernels) return body.template operator()<float, 1>();
  note_path("packed");
  head_size % 32 == 0 ? body.template operator()<float, 32>()
                      : body.template operator()<float, 8>();
}

}  // namespace

Tensor attend(const WindowGrid& grid, const Tensor& qkv, const Tensor& table) {
  const Heads heads{grid, table.size(1), qkv.size(3) / 3 / table.size(1)};
  const double scale = 1 / std::sqrt(static_cast<double>(heads.size));
  const int64_t seats = qkv.numel() / 3 / heads.size;
  const int64_t cost = heads.tokens() * heads.size;
  const Tensor probabilities = empty({seats, heads.tokens()}, qkv.options());
  const Tensor out = empty(qkv.shape().with(3, heads.channels()), qkv.options());
  dispatch_width(qkv.dtype(), heads.size, [&]<class A, int W>() {
    launch(qkv.device(), seats,
           Attend<A, W>{heads, A(scale), qkv.data<A>(), table.data<A>(),
                        probabilities.mutable_data<A>(), out.mutable_data<A>()},
           cost);
  });
  return record(
      "window_attention", {qkv, table}, out,
      [=, entries = table.shape()](const Tensor& gradient, Gradients& grads) {
        const Tensor dy = converted(gradient, Layout::planar);
        const Tensor dscores = empty(probabilities.shape(), qkv.options());
        const Tensor dqkv = empty(qkv.shape(), qkv.options());
        dispatch_width(qkv.dtype(), heads.size, [&]<class A, int W>() {
          for (const bool as_key : {false, true}) {
            launch(qkv.device(), seats,
                   AttendBackward<A, W>{heads, A(scale), qkv.data<A>(), probabilities.data<A>(),
                                        dy.data<A>(), dscores.mutable_data<A>(),
                                        dqkv.mutable_data<A>(), as_key},
                   cost);
          }
          grads.add(0, dqkv);
          if (!grads.needed(1)) return;
          const Tensor by_pair =
              sum_by_channel(dscores, heads.count * heads.tokens() * heads.tokens());
          const Tensor dtable = empty(entries, qkv.options());
          launch(qkv.device(), dtable.numel(),
                 TableGradient<A>{heads, by_pair.data<A>(), dtable.mutable_data<A>()},
                 heads.tokens());
          grads.add(1, dtable);
        });
      });
}

}  // namespace vt::detail
