// Memory is seen as [rows, channels]. Each direction is one pass of column totals and one of
// elementwise work, which also do the residual and the activation.
#include <cmath>

#include <vistape/engine/profiler.h>
#include <vistape/ops/affine.h>
#include <vistape/ops/norm.h>

namespace vt {
namespace {

using detail::data_or_null;
using detail::mutable_data_or_null;
constexpr std::string_view kOp = "batch_norm";
using detail::kLast;

// Chan's rule for merging, since a sum of squares about anything but the mean can cancel.
template <class A, int V>
struct Moments {
  Pack<A, V> mean, squares;
  A count;

  VT_HD void operator+=(const Moments& other) {
    const A share = other.count / larger(count + other.count, A(1));
    for (int i = 0; i < V; ++i) {
      const A gap = other.mean[i] - mean[i];
      mean[i] += gap * share;
      squares[i] += other.squares[i] + gap * (count * share) * gap;
    }
    count += other.count;
  }
};

template <class T, int V>
struct MomentTerms {
  const T* x;
  int64_t channels;
  VT_HD Moments<Compute<T>, V> operator()(int64_t row, int64_t pack) const {
    return {load<V>(x + row * channels + pack * V), {}, 1};
  }
};

// Sets each channel's mean and reciprocal deviation.
template <class A>
struct Statistics {
  A *mean, *scale, *running_mean, *running_var;
  A rows, momentum, eps;

  VT_HD void operator()(int64_t c) const {
    mean[c] = running_mean[c];
    scale[c] = 1 / std::sqrt(running_var[c] + eps);
  }

  template <int V>
  VT_HD void operator()(int64_t pack, const Moments<A, V>& moments) const {
    for (int i = 0; i < V; ++i) {
      const int64_t c = pack * V + i;
      mean[c] = moments.mean[i];
      scale[c] = 1 / std::sqrt(moments.squares[i] / rows + eps);
      if (running_mean == nullptr) continue;
      running_mean[c] += momentum * (moments.mean[i] - running_mean[c]);
      running_var[c] += momentum * (moments.squares[i] / (rows - 1) - running_var[c]);
    }
  }
};

template <class T, int V>
struct Standardized {
  using A = Compute<T>;
  const T* x;
  const A *mean, *scale;
  int64_t channels;

  VT_HD int64_t at(int64_t row, int64_t pack) const { return row * channels + pack * V; }
  VT_HD Pack<A, V> operator()(int64_t row, int64_t pack) const {
    return (load<V>(x + at(row, pack)) - load<V>(mean + pack * V)) * load<V>(scale + pack * V);
  }
};

template <class T, int V>
struct Forward {
  Standardized<T, V> z;
  const Compute<T>*weight, *bias;
  const T* residual;
  Activation activation;
  T* y;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    for (const int64_t pack : lanes) {
      auto values = z(row, pack) * load<V>(weight + pack * V);
      values += load<V>(bias + pack * V);
      if (residual != nullptr) values += load<V>(residual + z.at(row, pack));
      for (int i = 0; i < V; ++i) values[i] = activation(values[i]);
      store(y + z.at(row, pack), values);
    }
  }
};

// With an activation, this also writes the gradient from before it.
template <class T, int V>
struct GradientTerms {
  Standardized<T, V> z;
  const T *y, *dy;
  Activation activation;
  T* before;
  VT_HD detail::TwoSums<Compute<T>, V> operator()(int64_t row, int64_t pack) const {
    const auto standardized = z(row, pack);
    auto gradient = load<V>(dy + z.at(row, pack));
    if (y != nullptr) {
      const auto output = load<V>(y + z.at(row, pack));
      for (int i = 0; i < V; ++i) gradient[i] *= activation.slope(output[i]);
      store(before + z.at(row, pack), gradient);
    }
    return {gradient * standardized, gradient};
  }
};

template <class T, int V>
struct InputGradient {
  using A = Compute<T>;
  Standardized<T, V> z;
  const T* dy;
  const A *weight, *dweight, *dbias;
  A per_row;  // 0 in evaluation, where the statistics do not depend on x.
  T* dx;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    for (const int64_t pack : lanes) {
      const int64_t c = pack * V;
      auto pull = z(row, pack) * load<V>(dweight + c);
      pull += load<V>(dbias + c);
      store(dx + z.at(row, pack), (load<V>(dy + z.at(row, pack)) - pull * per_row) *
                                      load<V>(weight + c) * load<V>(z.scale + c));
    }
  }
};

struct Normalizer {
  Tensor x, mean, scale;
  int64_t rows, channels;

  template <class T, int V>
  Standardized<T, V> standardized() const {
    return {x.data<T>(kLast), mean.data<Compute<T>>(), scale.data<Compute<T>>(), channels};
  }

  void measure(const Tensor& running_mean, const Tensor& running_var,
               const BatchNormOptions& options) const {
    const Tensor kept_mean = detail::converted(running_mean, mean.dtype());
    const Tensor kept_var = detail::converted(running_var, mean.dtype());
    dispatch_packed(kOp, x.dtype(), channels, [&]<class T, int V>() {
      using A = Compute<T>;
      const Statistics<A> statistics{mean.mutable_data<A>(),
                                     scale.mutable_data<A>(),
                                     mutable_data_or_null<A>(kept_mean),
                                     mutable_data_or_null<A>(kept_var),
                                     A(rows),
                                     A(options.momentum),
                                     A(options.eps)};
      if (!options.training) return launch(x.device(), channels, statistics);
      detail::total_columns(x.device(), rows, channels / V,
                            MomentTerms<T, V>{x.data<T>(kLast), channels}, statistics);
    });
    if (!options.training || !kept_mean.defined()) return;
    running_mean.copy_from(kept_mean);
    running_var.copy_from(kept_var);
  }

  // y is undefined without an activation.
  void backward(const Tensor& weight, const Tensor& y, const Tensor& dy, Activation activation,
                bool training, Gradients& grads) const {
    dispatch_packed(kOp, x.dtype(), channels, [&]<class T, int V>() {
      using A = Compute<T>;
      const Tensor before = y.defined() ? empty(x.shape(), x.options(kLast)) : dy;
      const auto [dweight, dbias] = detail::affine_gradients<A, V>(
          weight, rows,
          GradientTerms<T, V>{standardized<T, V>(), data_or_null<T>(y, kLast), dy.data<T>(kLast),
                              activation, y.defined() ? before.mutable_data<T>(kLast) : nullptr},
          grads);
      grads.add(3, before);
      if (!grads.needed(0)) return;
      const Tensor dx =
          y.defined() && !grads.needed(3) ? before : empty(x.shape(), x.options(kLast));
      launch_grid(x.device(), {rows, channels / V, 4 * V},
                  InputGradient<T, V>{standardized<T, V>(), before.data<T>(kLast), weight.data<A>(),
                                      dweight.template data<A>(), dbias.template data<A>(),
                                      training ? 1 / A(rows) : 0, dx.mutable_data<T>(kLast)});
      grads.add(0, dx);
    });
  }
};

}  // namespace

Tensor batch_norm(const Tensor& input, const Tensor& weight, const Tensor& bias,
                  const Tensor& running_mean, const Tensor& running_var,
                  const BatchNormOptions& options) {
  const ProfileRange range(kOp);
  detail::float_inputs(kOp, {input, weight, bias, running_mean, running_var, options.residual});
  require(input.rank() >= 2, kOp, "the input must be [N, C, ...], got ", input.shape());
  const int64_t channels = input.size(1);
  const int64_t rows = input.shape().with(1, 1).numel();
  detail::require_shape(kOp, "running_mean", running_mean, {channels});
  detail::require_shape(kOp, "running_var", running_var, {channels});
  detail::require_shape(kOp, "the residual", options.residual, input.shape());
  require(running_mean.defined() == running_var.defined() &&
              (options.training || running_mean.defined()),
          kOp, "running_mean and running_var go together, and evaluation needs them");
  require(rows > 1 || !options.training, kOp,
          "training needs more than one value per channel, got ", input.shape());
  require(options.eps > 0, kOp, "eps must be positive, got ", options.eps);
  const detail::Affine affine(kOp, input, channels, weight, bias);

  const auto per_channel = [&] { return empty({channels}, affine.weight.options()); };
  const Normalizer normalizer{detail::channels_last(input), per_channel(), per_channel(), rows,
                              channels};
  normalizer.measure(running_mean, running_var, options);
  const Tensor y = empty(input.shape(), input.options(kLast));
  const Tensor residual = detail::converted(options.residual, y.options(kLast));
  dispatch_packed(kOp, y.dtype(), channels, [&]<class T, int V>() {
    using A = Compute<T>;
    launch_grid(y.device(), {rows, channels / V, 2 * V},
                Forward<T, V>{normalizer.standardized<T, V>(), affine.weight.data<A>(),
                              affine.bias.data<A>(), data_or_null<T>(residual, kLast),
                              options.activation, y.mutable_data<T>(kLast)});
  });
  return record(
      kOp, {input, weight, bias, options.residual}, y,
      [normalizer, gain = affine.weight, saved = options.activation.is_none() ? Tensor() : y,
       activation = options.activation,
       training = options.training](const Tensor& dy, Gradients& grads) {
        normalizer.backward(gain, saved, detail::channels_last(dy), activation, training, grads);
      });
}

}  // namespace vt
