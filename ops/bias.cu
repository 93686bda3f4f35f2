#include <vistape/ops/bias.h>

#include <vistape/ops/column_totals.h>
#include <vistape/tensor/copy.h>

namespace vt::detail {
namespace {

template <class T, int V>
struct AddBias {
  T* y;
  const Compute<T>* bias;
  int64_t channels;
  Activation activation;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    for (const int64_t pack : lanes) {
      auto values = load<V>(y + row * channels + pack * V);
      if (bias != nullptr) values += load<V>(bias + pack * V);
      for (int i = 0; i < V; ++i) values[i] = activation(values[i]);
      store(y + row * channels + pack * V, values);
    }
  }
};

template <class T, int V>
struct BiasTerms {
  const T *y, *dy;  // y is null without an activation.
  T* dx;
  int64_t channels;
  Activation activation;
  VT_HD Pack<Compute<T>, V> operator()(int64_t row, int64_t pack) const {
    const int64_t at = row * channels + pack * V;
    auto gradient = load<V>(dy + at);
    if (y == nullptr) return gradient;
    const auto output = load<V>(y + at);
    for (int i = 0; i < V; ++i) gradient[i] *= activation.slope(output[i]);
    store(dx + at, gradient);
    return gradient;
  }
};

}  // namespace

void add_bias(const Tensor& y, const Tensor& bias, Activation activation) {
  if ((!bias.defined() && activation.is_none()) || y.numel() == 0) return;
  const int64_t channels = bias.defined() ? bias.numel() : y.numel();
  const Tensor wide = converted(bias, compute_dtype(y.dtype()));
  dispatch_packed("bias", y.dtype(), channels, [&]<class T, int V>() {
    launch_grid(y.device(), {y.numel() / channels, channels / V, V},
                AddBias<T, V>{y.mutable_data<T>(y.layout()), data_or_null<Compute<T>>(wide),
                              channels, activation});
  });
}

Tensor sum_by_channel(const Tensor& dy, int64_t channels) {
  return bias_gradients({}, dy, channels, {}).second;
}

std::pair<Tensor, Tensor> bias_gradients(const Tensor& y, const Tensor& dy, int64_t channels,
                                         Activation activation) {
  const Layout layout = dy.layout();
  const bool passes = activation.is_none();
  const Tensor dx = passes ? dy : empty(dy.shape(), dy.options(layout));
  const Tensor dbias = empty({channels}, dy.options(compute_dtype(dy.dtype())));
  dispatch_packed("bias", dy.dtype(), channels, [&]<class T, int V>() {
    using Sums = Pack<Compute<T>, V>;
    total_columns(
        dy.device(), dy.numel() / larger<int64_t>(channels, 1), channels / V,
        BiasTerms<T, V>{passes ? nullptr : y.data<T>(layout), dy.data<T>(layout),
                        passes ? nullptr : dx.mutable_data<T>(layout), channels, activation},
        KeepTotals<Sums>{static_cast<Sums*>(dbias.mutable_bytes())});
  });
  return {dx, dbias};
}

}  // namespace vt::detail
