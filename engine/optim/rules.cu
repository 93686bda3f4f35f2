#include <cmath>

#include <vistape/engine/optim/table.h>

namespace vt {
namespace {

using detail::kPieceLength;
using detail::Piece;

struct SgdRule {
  const double* rate;
  SgdOptions options;
  template <class T>
  VT_HD void operator()(const Piece<T>& piece, int64_t, Lanes lanes) const {
    const T lr = static_cast<T>(*rate * piece.lr_scale);
    const T momentum = static_cast<T>(options.momentum);
    const T decay = static_cast<T>(piece.weight_decay);
    for (const int64_t i : lanes) {
      const T gradient = piece.gradients[i] + decay * piece.values[i];
      const T velocity = momentum * piece.moments[i] + gradient;
      piece.moments[i] = velocity;
      piece.values[i] -= lr * (options.nesterov ? gradient + momentum * velocity : velocity);
    }
  }
};

struct AdamWRule {
  const double* rate;
  AdamWOptions options;
  double log_beta1, log_beta2;
  template <class T>
  VT_HD void operator()(const Piece<T>& piece, int64_t, Lanes lanes) const {
    const T count = piece.count_step(2, lanes);
    const double lr = *rate * piece.lr_scale;
    const T step = static_cast<T>(lr) / -std::expm1(count * static_cast<T>(log_beta1));
    const T unbias = 1 / -std::expm1(count * static_cast<T>(log_beta2));
    const T keep = static_cast<T>(1 - lr * piece.weight_decay);
    const T fresh1 = static_cast<T>(1 - options.beta1);
    const T fresh2 = static_cast<T>(1 - options.beta2);
    const T eps = static_cast<T>(options.eps);
    T* means = piece.moments;
    T* squares = piece.moments + kPieceLength;
    for (const int64_t i : lanes) {
      const T gradient = piece.gradients[i];
      const T mean = means[i] + fresh1 * (gradient - means[i]);
      const T square = squares[i] + fresh2 * (gradient * gradient - squares[i]);
      const T value = keep * piece.values[i] - step * mean / (std::sqrt(square * unbias) + eps);
      means[i] = mean;
      squares[i] = square;
      piece.values[i] = value;
    }
  }
};

}  // namespace

Sgd::Sgd(std::vector<Tensor> parameters, const SgdOptions& options)
    : Optimizer(std::move(parameters), options.lr, options.weight_decay, kPieceLength),
      options_(options) {
  detail::require_share("Sgd", "momentum", options.momentum);
}

void Sgd::step() {
  detail::for_each_piece(table_to_write(true), moments_.dtype(),
                         SgdRule{rate_on_device_.data<double>(), options_});
}

void detail::require_options(std::string_view op, const AdamWOptions& options) {
  require_share(op, "beta1", options.beta1);
  require_share(op, "beta2", options.beta2);
  require(options.eps > 0, op, "eps must be positive, got ", options.eps);
}

void detail::adamw_step(const Tensor& table, DType dtype, const Tensor& rate,
                        const AdamWOptions& options) {
  for_each_piece(
      table, dtype,
      AdamWRule{rate.data<double>(), options, std::log(options.beta1), std::log(options.beta2)});
}

AdamW::AdamW(std::vector<Tensor> parameters, const AdamWOptions& options)
    : Optimizer(std::move(parameters), options.lr, options.weight_decay, detail::kAdamWState),
      options_(options) {
  detail::require_options("AdamW", options);
}

void AdamW::step() {
  detail::adamw_step(table_to_write(true), moments_.dtype(), rate_on_device_, options_);
}

}  // namespace vt
