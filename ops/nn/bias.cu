#include <vistape/engine/capture.h>
#include <vistape/ops/nn/bias.h>
#include <vistape/ops/support/along.h>
#include <vistape/tensor/backend/totals.h>

namespace vt::detail {
namespace {

template <class T, int V, class Function>
struct AddBias {
  T *y, *activated;
  const Compute<T>* bias;
  int64_t channels;
  Function activation;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    constexpr bool kInPlace = std::is_same_v<Function, Rectifier>;
    for (const int64_t pack : lanes) {
      const int64_t at = row * channels + pack * V;
      auto values = load<V>(y + at);
      if (bias != nullptr) values += load<V>(bias + pack * V);
      if (bias != nullptr && !kInPlace) store(y + at, values);
      VT_UNROLL
      for (int i = 0; i < V; ++i) values[i] = activation(values[i]);
      store((kInPlace ? y : activated) + at, values);
    }
  }
};

template <class T, int V, class Function>
struct BiasTerms {
  const T *y, *dy;  // y is what the slope comes from, and null without an activation.
  T* dx;
  Function activation;
  struct Read {
    RawPack<T, V> y, dy;
  };
  VT_HD Nothing prepare(int64_t) const { return {}; }
  // Known when compiling if possible, or the CPU's loop would not vectorise.
  VT_HD bool has_y() const { return !std::is_same_v<Function, Rectifier> || y != nullptr; }
  VT_HD Read read(Cell cell) const {
    const auto raw = [&](const T* all) {
      return reinterpret_cast<const RawPack<T, V>*>(all)[cell.at];
    };
    return {has_y() ? raw(y) : RawPack<T, V>{}, raw(dy)};
  }
  VT_HD Pack<Compute<T>, V> operator()(Cell cell, const Read& read, Nothing) const {
    auto gradient = read.dy.widened();
    if (!has_y()) return gradient;
    const auto output = read.y.widened();
    VT_UNROLL
    for (int i = 0; i < V; ++i) gradient[i] *= activation.slope(output[i]);
    store(dx + cell.at * V, gradient);
    return gradient;
  }
};

// With an activation, this also writes dx.
Tensor bias_gradient(const Tensor& y, const Tensor& dy, const Tensor& dx, int64_t channels,
                     Activation activation) {
  const Layout layout = dy.layout();
  Tensor dbias = empty({channels}, dy.options(compute_dtype(dy.dtype())));
  activation.dispatch([&]<class Function>(Function function) {
    dispatch_packed("bias", dy.dtype(), packable(dy, channels), [&]<class T, int V>() {
      using Sums = Pack<Compute<T>, V>;
      walk_columns(dy.device(), {dy.numel() / larger<int64_t>(channels, 1), channels / V},
                   BiasTerms<T, V, Function>{data_or_null<T>(y, layout), dy.data<T>(layout),
                                             mutable_data_or_null<T>(dx, layout), function},
                   KeepTotals<Sums>{static_cast<Sums*>(dbias.mutable_bytes())});
    });
  });
  return dbias;
}

}  // namespace

Tensor add_bias(const Tensor& y, const Tensor& bias, Activation activation) {
  if ((!bias.defined() && activation.is_none()) || y.numel() == 0) return y;
  const int64_t channels = bias.defined() ? bias.numel() : y.numel();
  const Tensor wide = converted(bias, compute_dtype(y.dtype()));
  Tensor result = activation.needs_input() ? empty(y.shape(), y.options(y.layout())) : y;
  activation.dispatch([&]<class Function>(Function function) {
    dispatch_packed("bias", y.dtype(), packable(y, channels), [&]<class T, int V>() {
      launch_grid(
          y.device(), {y.numel() / channels, channels / V, V},
          AddBias<T, V, Function>{y.mutable_data<T>(y.layout()), result.mutable_data<T>(y.layout()),
                                  data_or_null<Compute<T>>(wide), channels, function});
    });
  });
  return result;
}

Tensor sum_by_channel(const Tensor& dy, int64_t channels) {
  return bias_gradient({}, dy, {}, channels, {});
}

Tensor add_bias_backward(const Tensor& y, const Tensor& gradient, Activation activation,
                         Gradients& grads) {
  const bool may_overwrite = is_sole_owner(gradient);
  Tensor dy = channels_last(gradient);
  if (activation.is_none()) {
    add_weight_gradient(grads, 2, [&] { return sum_by_channel(dy, dy.size(1)); });
    return dy;
  }
  Tensor dx = may_overwrite ? dy : empty(dy.shape(), dy.options(Layout::channels_last));
  const Tensor dbias = bias_gradient(y, dy, dx, dy.size(1), activation);
  // On a branch, so that adding it to the leaf is too.
  add_weight_gradient(grads, 2, [&] { return (dbias.mutable_bytes(), dbias); });
  return dx;
}

}  // namespace vt::detail
