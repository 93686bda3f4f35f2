// A merge sort of positions that keeps only the first k of each sorted run.
#include <vistape/ops/layout.h>
#include <vistape/ops/reduce.h>
#include <vistape/ops/support/op.h>

namespace vt {
namespace {

// A line's runs each stand for `span` of its elements.
struct Runs {
  int64_t length, k, span;
  VT_HD int64_t count() const { return ceil_div(length, span); }
  VT_HD int64_t room() const { return smaller(k, span); }
  VT_HD int64_t size(int64_t run) const { return clamped<int64_t>(length - run * span, 0, room()); }
  VT_HD int64_t start(int64_t line, int64_t run) const { return (line * count() + run) * room(); }
  VT_HD Runs merged() const { return {length, k, 2 * span}; }
};

// Each entry finds its place by a binary search of the run that it merges with.
template <class T>
struct Merge {
  Runs runs;
  bool largest;
  const T* x;
  const int64_t* from;
  int64_t* to;

  VT_HD bool precedes(const T* line, int64_t i, int64_t j) const {
    const Compute<T> a = line[largest ? i : j], b = line[largest ? j : i];
    return a == b || (a != a && b != b) ? i < j : a != a || a > b;
  }

  VT_HD void operator()(int64_t index) const {
    const int64_t place = index % runs.room();
    const int64_t run = index / runs.room() % runs.count();
    const int64_t line = index / runs.room() / runs.count();
    if (place >= runs.size(run)) return;
    int64_t low = 0;
    for (int64_t high = runs.size(run ^ 1); low < high;) {
      const int64_t middle = (low + high) / 2;
      if (precedes(x + line * runs.length, from[runs.start(line, run ^ 1) + middle], from[index])) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    if (place + low < runs.k) to[runs.merged().start(line, run / 2) + place + low] = from[index];
  }
};

}  // namespace

TopK topk(const Tensor& x, int64_t k, int axis, bool largest) {
  axis = x.shape().axis("topk", axis);
  const int64_t length = x.size(axis);
  require(k >= 0 && k <= length, "topk", "k must be from 0 to the size of axis ", axis, " of ",
          x.shape(), ", got ", k);
  const Tensor lines = to(transpose(detach(x), axis, -1), Layout::planar);
  Tensor order = expand(arange(length, x.options(DType::i64)), lines.shape());
  for (Runs runs{length, k, 1}; runs.span < length && k > 0; runs = runs.merged()) {
    const Tensor merged = empty(lines.shape().with(-1, runs.merged().start(1, 0)), order.options());
    dispatch_any(x.dtype(), [&]<class T>() {
      launch(x.device(), order.numel(),
             Merge<T>{runs, largest, lines.data<T>(), order.data<int64_t>(),
                      merged.mutable_data<int64_t>()},
             64);
    });
    order = merged;
  }
  const Tensor indices = transpose(slice(order, -1, 0, k), axis, -1);
  return {gather(x, axis, indices), indices};
}

TopK sort(const Tensor& x, int axis, bool descending) {
  return topk(x, x.size(x.shape().axis("sort", axis)), axis, descending);
}

}  // namespace vt
