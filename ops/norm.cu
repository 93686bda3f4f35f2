// Both norms see memory as [rows, channels]. Batch norm has a mean for each channel, and layer norm
// one for each row; `stats` holds all the means, then all the reciprocal deviations.
#include <vistape/ops/norm.h>

#include <cmath>

#include <vistape/engine/graph.h>
#include <vistape/ops/arithmetic.h>
#include <vistape/ops/bias.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/columns.h>
#include <vistape/ops/layout.h>
#include <vistape/tensor/copy.h>

namespace vt {
namespace {

template <class T, bool kPerRow>
struct Standardized {
  using A = Compute<T>;
  const T* x;
  const A* stats;
  int64_t rows, channels;

  VT_HD A scale(int64_t row, int64_t c) const {
    return kPerRow ? stats[rows + row] : stats[channels + c];
  }
  VT_HD A operator()(int64_t row, int64_t c) const {
    return (x[row * channels + c] - stats[kPerRow ? row : c]) * scale(row, c);
  }
};

// Their column sums are the gradients of the bias and of the weight.
template <class T, bool kPerRow>
struct AffineTerms {
  Standardized<T, kPerRow> z;
  const T* dy;
  VT_HD Compute<T> first(int64_t row, int64_t c) const { return dy[row * z.channels + c]; }
  VT_HD Compute<T> second(int64_t row, int64_t c) const { return first(row, c) * z(row, c); }
};

// The mean comes from a pass of its own: a variance taken about any other point can cancel.
template <class T>
struct MomentTerms {
  const T* x;
  const Compute<T>* centre;
  int64_t channels;
  VT_HD Compute<T> first(int64_t row, int64_t c) const { return x[row * channels + c] - centre[c]; }
  VT_HD Compute<T> second(int64_t row, int64_t c) const { return first(row, c) * first(row, c); }
};

template <class T>
struct BatchStats {
  using A = Compute<T>;
  const A *centre, *moments;  // Null in evaluation.
  A *running_mean, *running_var, *stats;
  int64_t rows, channels;
  A momentum, eps;

  VT_HD void operator()(int64_t c) const {
    const A offset = moments == nullptr ? 0 : moments[c] / A(rows);
    const A mean = moments == nullptr ? running_mean[c] : centre[c] + offset;
    const A variance = moments == nullptr
                           ? running_var[c]
                           : larger(moments[channels + c] / A(rows) - offset * offset, A(0));
    stats[c] = mean;
    stats[channels + c] = 1 / std::sqrt(variance + eps);
    if (moments == nullptr || running_mean == nullptr) return;
    running_mean[c] += momentum * (mean - running_mean[c]);
    running_var[c] += momentum * (variance * A(rows) / A(rows - 1) - running_var[c]);
  }
};

template <class T>
struct BatchNormForward {
  Standardized<T, false> z;
  const Compute<T>*weight, *bias;
  T* y;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    for (const int64_t c : lanes) y[row * z.channels + c] = T(z(row, c) * weight[c] + bias[c]);
  }
};

template <class T>
struct BatchNormBackward {
  using A = Compute<T>;
  AffineTerms<T, false> terms;
  const A *weight, *sums;
  A per_row;  // 0 in evaluation, where the statistics do not depend on x.
  T* dx;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const auto& z = terms.z;
    for (const int64_t c : lanes) {
      const A pull = per_row * (sums[c] + z(row, c) * sums[z.channels + c]);
      dx[row * z.channels + c] = T(weight[c] * z.scale(row, c) * (terms.first(row, c) - pull));
    }
  }
};

template <class T>
struct LayerNormForward {
  using A = Compute<T>;
  const T* x;
  const A *weight, *bias;
  A* stats;
  T* y;
  int64_t rows, channels;
  A eps;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const T* in = x + row * channels;
    A total = 0;
    for (const int64_t c : lanes) total += in[c];
    const A mean = lanes.sum(total) / A(channels);
    A squares = 0;
    for (const int64_t c : lanes) squares += (in[c] - mean) * (in[c] - mean);
    const A scale = 1 / std::sqrt(lanes.sum(squares) / A(channels) + eps);
    for (const int64_t c : lanes)
      y[row * channels + c] = T((in[c] - mean) * scale * weight[c] + bias[c]);
    if (!lanes.leads()) return;
    stats[row] = mean;
    stats[rows + row] = scale;
  }
};

template <class T>
struct LayerNormBackward {
  using A = Compute<T>;
  AffineTerms<T, true> terms;
  const A* weight;
  T* dx;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const auto& z = terms.z;
    A plain = 0;
    A weighted = 0;
    for (const int64_t c : lanes) {
      plain += weight[c] * terms.first(row, c);
      weighted += weight[c] * terms.second(row, c);
    }
    plain = lanes.sum(plain) / A(z.channels);
    weighted = lanes.sum(weighted) / A(z.channels);
    for (const int64_t c : lanes) {
      dx[row * z.channels + c] =
          T(z.scale(row, c) * (weight[c] * terms.first(row, c) - plain - z(row, c) * weighted));
    }
  }
};

Tensor per_channel(std::string_view op, std::string_view name, const Tensor& given, const Tensor& x,
                   int64_t channels, double otherwise) {
  detail::require_shape(op, name, given, {channels});
  const TensorOptions options = x.options(compute_dtype(x.dtype()));
  return given.defined() ? detail::converted(given, options) : full({channels}, otherwise, options);
}

void add_affine_gradients(Gradients& grads, const Tensor& sums) {
  if (grads.needed(1)) grads.add(1, squeeze(slice(sums, 0, 1, 2), 0));
  if (grads.needed(2)) grads.add(2, squeeze(slice(sums, 0, 0, 1), 0));
}

Tensor batch_statistics(const Tensor& x, int64_t rows, const Tensor& running_mean,
                        const Tensor& running_var, const BatchNormOptions& options) {
  const int64_t channels = x.size(1);
  Tensor stats = empty({2, channels}, x.options(compute_dtype(x.dtype())));
  const Tensor mean = detail::converted(running_mean, stats.dtype());
  const Tensor variance = detail::converted(running_var, stats.dtype());
  dispatch_float("batch_norm", x.dtype(), [&]<class T>() {
    using A = Compute<T>;
    const Tensor rough = options.training ? detail::sum_by_channel(x, channels) / rows : Tensor();
    const A* centre = options.training ? rough.data<A>() : nullptr;
    const Tensor moments =
        options.training
            ? detail::two_column_sums<A>(x.device(), rows, channels,
                                         MomentTerms<T>{x.data<T>(x.layout()), centre, channels})
            : Tensor();
    launch(x.device(), channels,
           BatchStats<T>{centre, options.training ? moments.data<A>() : nullptr,
                         mean.defined() ? mean.mutable_data<A>() : nullptr,
                         mean.defined() ? variance.mutable_data<A>() : nullptr,
                         stats.mutable_data<A>(), rows, channels, A(options.momentum),
                         A(options.eps)});
  });
  if (options.training && mean.defined()) {
    running_mean.copy_from(mean);
    running_var.copy_from(variance);
  }
  return stats;
}

}  // namespace

Tensor batch_norm(const Tensor& input, const Tensor& weight, const Tensor& bias,
                  const Tensor& running_mean, const Tensor& running_var,
                  const BatchNormOptions& options) {
  constexpr std::string_view kOp = "batch_norm";
  constexpr Layout kLast = Layout::channels_last;
  detail::float_inputs(kOp, {input, weight, bias, running_mean, running_var});
  require(input.rank() >= 2, kOp, "the input must be [N, C, ...], got ", input.shape());
  const int64_t channels = input.size(1);
  const int64_t rows = input.shape().with(1, 1).numel();
  detail::require_shape(kOp, "running_mean", running_mean, {channels});
  detail::require_shape(kOp, "running_var", running_var, {channels});
  require(running_mean.defined() == running_var.defined() &&
              (options.training || running_mean.defined()),
          kOp, "running_mean and running_var go together, and evaluation needs them");
  require(rows > 1 || !options.training, kOp,
          "training needs more than one value per channel, got ", input.shape());
  require(options.eps > 0, kOp, "eps must be positive, got ", options.eps);
  const Tensor gain = per_channel(kOp, "the weight", weight, input, channels, 1);
  const Tensor shift = per_channel(kOp, "the bias", bias, input, channels, 0);

  const Tensor x = detail::channels_last(input);
  const Tensor stats = batch_statistics(x, rows, running_mean, running_var, options);
  const Tensor y = empty(x.shape(), x.options(kLast));
  dispatch_float(kOp, x.dtype(), [&]<class T>() {
    using A = Compute<T>;
    launch_grid(x.device(), {rows, channels, 2},
                BatchNormForward<T>{{x.data<T>(kLast), stats.data<A>(), rows, channels},
                                    gain.data<A>(),
                                    shift.data<A>(),
                                    y.mutable_data<T>(kLast)});
  });
  return record(
      kOp, {input, weight, bias}, y,
      [=, training = options.training](const Tensor& dy, Gradients& grads) {
        dispatch_float("batch_norm", x.dtype(), [&]<class T>() {
          using A = Compute<T>;
          const AffineTerms<T, false> terms{{x.data<T>(kLast), stats.data<A>(), rows, channels},
                                            dy.data<T>(kLast)};
          const Tensor sums = detail::two_column_sums<A>(x.device(), rows, channels, terms);
          add_affine_gradients(grads, sums);
          if (!grads.needed(0)) return;
          const Tensor dx = empty(x.shape(), x.options(kLast));
          launch_grid(x.device(), {rows, channels, 4},
                      BatchNormBackward<T>{terms, gain.data<A>(), sums.data<A>(),
                                           training ? 1 / A(rows) : 0, dx.mutable_data<T>(kLast)});
          grads.add(0, dx);
        });
      });
}

Tensor layer_norm(const Tensor& input, const Tensor& weight, const Tensor& bias, double eps) {
  constexpr std::string_view kOp = "layer_norm";
  detail::float_inputs(kOp, {input, weight, bias});
  require(input.rank() > 0 && input.size(-1) > 0, kOp, "needs a last axis to normalise, got ",
          input.shape());
  require(eps > 0, kOp, "eps must be positive, got ", eps);
  const int64_t channels = input.size(-1);
  const int64_t rows = input.numel() / channels;
  const Tensor gain = per_channel(kOp, "the weight", weight, input, channels, 1);
  const Tensor shift = per_channel(kOp, "the bias", bias, input, channels, 0);

  const Tensor x = detail::converted(input, Layout::planar);
  const Tensor stats = empty({2, rows}, gain.options());
  const Tensor y = empty(x.shape(), x.options());
  dispatch_float(kOp, x.dtype(), [&]<class T>() {
    using A = Compute<T>;
    launch_rows(
        x.device(), {rows, channels, 4},
        LayerNormForward<T>{x.data<T>(), gain.data<A>(), shift.data<A>(), stats.mutable_data<A>(),
                            y.mutable_data<T>(), rows, channels, A(eps)});
  });
  return record(kOp, {input, weight, bias}, y, [=](const Tensor& dy, Gradients& grads) {
    dispatch_float("layer_norm", x.dtype(), [&]<class T>() {
      using A = Compute<T>;
      const AffineTerms<T, true> terms{{x.data<T>(), stats.data<A>(), rows, channels},
                                       dy.data<T>()};
      if (grads.needed(1) || grads.needed(2)) {
        add_affine_gradients(grads, detail::two_column_sums<A>(x.device(), rows, channels, terms));
      }
      if (!grads.needed(0)) return;
      const Tensor dx = empty(x.shape(), x.options());
      launch_rows(x.device(), {rows, channels, 6},
                  LayerNormBackward<T>{terms, gain.data<A>(), dx.mutable_data<T>()});
      grads.add(0, dx);
    });
  });
}

}  // namespace vt
