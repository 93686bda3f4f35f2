#include <vistape/ops/bias.h>

#include <vistape/ops/columns.h>
#include <vistape/tensor/copy.h>
#include <vistape/tensor/pack.h>

namespace vt::detail {
namespace {

template <class T, int V>
struct AddBias {
  T* y;
  const Compute<T>* bias;
  int64_t channels;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    for (const int64_t pack : lanes) {
      auto values = load<V>(y + row * channels + pack * V);
      values += load<V>(bias + pack * V);
      store(y + row * channels + pack * V, values);
    }
  }
};

template <class T, int V>
struct SumRun {
  using Sums = Pack<Compute<T>, V>;
  const T* dy;
  Compute<T>* sums;
  int64_t rows, channels;
  VT_HD void operator()(int64_t run, Lanes lanes) const {
    fold_columns(
        lanes, run * kRowsPerRun, smaller((run + 1) * kRowsPerRun, rows),
        reinterpret_cast<Sums*>(sums + run * channels), Sums{},
        [&](int64_t row, int64_t pack) { return load<V>(dy + row * channels + pack * V); },
        [](Sums total, const Sums& term) {
          total += term;
          return total;
        });
  }
};

}  // namespace

void add_bias(const Tensor& y, const Tensor& bias) {
  if (!bias.defined() || y.numel() == 0) return;
  const int64_t channels = bias.numel();
  const Tensor wide = converted(bias, compute_dtype(y.dtype()));
  dispatch_packed("bias", y.dtype(), channels, [&]<class T, int V>() {
    launch_grid(y.device(), {y.numel() / channels, channels / V, V},
                AddBias<T, V>{y.mutable_data<T>(y.layout()), wide.data<Compute<T>>(), channels});
  });
}

Tensor sum_by_channel(const Tensor& dy, int64_t channels) {
  const int64_t rows = channels == 0 ? 0 : dy.numel() / channels;
  const Tensor runs =
      empty({ceil_div(rows, kRowsPerRun), channels}, dy.options(compute_dtype(dy.dtype())));
  dispatch_packed("bias", dy.dtype(), channels, [&]<class T, int V>() {
    launch_grid(
        dy.device(), {runs.size(0), channels / V, V * kRowsPerRun},
        SumRun<T, V>{dy.data<T>(dy.layout()), runs.mutable_data<Compute<T>>(), rows, channels});
  });
  return sum(runs, 0);
}

}  // namespace vt::detail
