// A row of each launch is a coarse cell, and its columns are the cell's fine pixels.
#include <vistape/ops/resize.h>
#include <vistape/ops/support/op.h>
#include <vistape/ops/support/special.h>
#include <vistape/tensor/scatter.h>

namespace vt {
namespace {

using namespace detail;
constexpr int kNeighbours = 9;

template <class T>
struct Cells {
  using A = Compute<T>;
  int64_t channels, height, width;
  int factor;
  const A* field;
  const T* logits;

  struct Place {
    int64_t sample, y, x;
  };
  VT_HD Place place(int64_t cell) const {
    return {cell / width / height, cell / width % height, cell % width};
  }
  VT_HD int64_t logit(int64_t cell, int k, int64_t part) const {
    return (cell * kNeighbours + k) * factor * factor + part;
  }
  VT_HD int64_t neighbour(const Place& at, int k, int64_t c) const {
    const auto y = clamped<int64_t>(at.y + k / 3 - 1, 0, height - 1);
    const auto x = clamped<int64_t>(at.x + k % 3 - 1, 0, width - 1);
    return ((at.sample * height + y) * width + x) * channels + c;
  }
  VT_HD int64_t fine(const Place& at, int64_t part, int64_t c) const {
    const int down = static_cast<int>(part) / factor;
    const int64_t row = ((at.sample * channels + c) * height + at.y) * factor + down;
    return (row * width + at.x - down) * factor + part;
  }

  VT_HD void softmax(int64_t cell, int64_t part, A (&weights)[kNeighbours]) const {
    A peak = -INFINITY;
    A total = 0;
    for (int k = 0; k < kNeighbours; ++k)
      peak = larger(peak, weights[k] = logits[logit(cell, k, part)]);
    for (A& weight : weights) total += weight = exponential(weight - peak);
    const A scale = 1 / total;
    for (A& weight : weights) weight *= scale;
  }
};

template <class T, class A = Compute<T>>
struct Mix {
  Cells<T> cells;
  A* y;
  VT_HD void operator()(int64_t cell, Lanes lanes) const {
    const auto at = cells.place(cell);
    for (const int64_t part : lanes) {
      A weights[kNeighbours];
      cells.softmax(cell, part, weights);
      for (int64_t c = 0; c < cells.channels; ++c) {
        A total = 0;
        for (int k = 0; k < kNeighbours; ++k)
          total += weights[k] * cells.field[cells.neighbour(at, k, c)];
        y[cells.fine(at, part, c)] = total;
      }
    }
  }
};

template <class T, class A = Compute<T>>
struct LogitGradients {
  Cells<T> cells;
  const A* dy;
  T* dlogits;
  VT_HD void operator()(int64_t cell, Lanes lanes) const {
    const auto at = cells.place(cell);
    for (const int64_t part : lanes) {
      A weights[kNeighbours];
      cells.softmax(cell, part, weights);
      A dweights[kNeighbours] = {};
      for (int64_t c = 0; c < cells.channels; ++c) {
        const A slope = dy[cells.fine(at, part, c)];
        for (int k = 0; k < kNeighbours; ++k)
          dweights[k] += slope * cells.field[cells.neighbour(at, k, c)];
      }
      A mean = 0;
      for (int k = 0; k < kNeighbours; ++k) mean += weights[k] * dweights[k];
      for (int k = 0; k < kNeighbours; ++k)
        dlogits[cells.logit(cell, k, part)] = T(weights[k] * (dweights[k] - mean));
    }
  }
};

template <class T, class A = Compute<T>>
struct FieldGradients {
  Cells<T> cells;
  const A* dy;
  VT_HD void operator()(int64_t cell, Lanes lanes, const Scatter<A>& dfield) const {
    const auto at = cells.place(cell);
    for (int64_t c = 0; c < cells.channels; ++c) {
      A shares[kNeighbours] = {};
      for (const int64_t part : lanes) {
        A weights[kNeighbours];
        cells.softmax(cell, part, weights);
        for (int k = 0; k < kNeighbours; ++k) shares[k] += weights[k] * dy[cells.fine(at, part, c)];
      }
      VT_UNROLL
      for (int k = 0; k < kNeighbours; ++k) {
        const A share = lanes.sum(shares[k]);
        if (lanes.leads()) dfield.add(cells.neighbour(at, k, c), share);
      }
    }
  }
};

template <class T>
Cells<T> cells_of(const Tensor& field, const Tensor& logits, int64_t factor) {
  return {field.size(1),
          field.size(2),
          field.size(3),
          static_cast<int>(factor),
          field.data<Compute<T>>(kNhwc),
          logits.data<T>(kNhwc)};
}

}  // namespace

Tensor convex_upsample(const Tensor& field, const Tensor& logits, int64_t factor) {
  constexpr std::string_view kOp = "convex_upsample";
  float_inputs(kOp, {field, logits});
  require_rank(kOp, "the field", field, 4, "[N, C, H, W]");
  require(factor >= 1 && factor <= 1024, kOp, "factor must be from 1 to 1024, got ", factor);
  require_shape(kOp, "the logits", logits, field.shape().with(1, kNeighbours * factor * factor));
  const Tensor scores = channels_last(logits);
  const Tensor coarse = converted(field, field.options(compute_dtype(logits.dtype()), kNhwc));
  const Rows rows = {field.shape().with(1, 1).numel(), factor * factor, 256};
  const Tensor y =
      empty({field.size(0), field.size(1), factor * field.size(2), factor * field.size(3)},
            coarse.options());
  dispatch_float(kOp, scores.dtype(), [&]<class T>() {
    launch_rows(y.device(), rows,
                Mix<T>{cells_of<T>(coarse, scores, factor), y.mutable_data<Compute<T>>()});
  });
  return record(kOp, {field, logits}, y, [=](const Tensor& dy, Gradients& grads) {
    const Tensor dfield = grads.needed(0) ? zeros(coarse.shape(), coarse.options(kNhwc)) : Tensor();
    const Tensor dlogits = empty(scores.shape(), scores.options(kNhwc));
    dispatch_float("convex_upsample", scores.dtype(), [&]<class T>() {
      const Cells<T> cells = cells_of<T>(coarse, scores, factor);
      const auto* slopes = dy.data<Compute<T>>();
      launch_rows(dy.device(), rows,
                  LogitGradients<T>{cells, slopes, dlogits.mutable_data<T>(kNhwc)});
      if (!dfield.defined()) return;
      scatter_add<Compute<T>>(dy.device(), dfield, {rows, dy.size(0), kNhwc},
                              FieldGradients<T>{cells, slopes});
    });
    grads.add(0, dfield);
    grads.add(1, dlogits);
  });
}

}  // namespace vt
