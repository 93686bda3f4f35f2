// One launch covers all parameters through a table on the device: each of its rows is a piece of
// one parameter, with the addresses of its values, gradients and moments.
#include <cmath>
#include <set>

#include <vistape/engine/optimizer.h>
#include <vistape/engine/profiler.h>
#include <vistape/tensor/copy.h>
#include <vistape/tensor/launch.h>
#include <vistape/tensor/state.h>

namespace vt {
namespace {

constexpr int64_t kPieceLength = 512;
constexpr int64_t kPieceFields = 4;
constexpr int64_t kCountRoom = 32;  // For one number, but keeps the next piece aligned.

template <class T>
struct Piece {
  T* values;
  T* gradients;
  T* moments;  // For AdamW: the means, the squares, then the step count.
  int64_t length;
};
static_assert(sizeof(Piece<float>) == kPieceFields * sizeof(int64_t));

template <class T, class Rule>
struct EachPiece {
  const Piece<T>* table;
  Rule rule;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const Piece<T> piece = table[row];
    rule(piece, row, Lanes{lanes.first, piece.length, lanes.count});
  }
};

struct ZeroGradients {
  template <class T>
  VT_HD void operator()(const Piece<T>& piece, int64_t, Lanes lanes) const {
    for (const int64_t i : lanes) piece.gradients[i] = 0;
  }
};

struct SquareGradients {
  double* sums;
  template <class T>
  VT_HD void operator()(const Piece<T>& piece, int64_t row, Lanes lanes) const {
    T sum = 0;
    for (const int64_t i : lanes) sum += piece.gradients[i] * piece.gradients[i];
    sum = lanes.sum(sum);
    if (lanes.leads()) sums[row] = sum;
  }
};

struct SumRuns {
  const double* terms;
  int64_t count;
  double* sums;
  bool take_root;
  VT_HD void operator()(int64_t run, Lanes lanes) const {
    const int64_t first = run * lanes.last;
    double sum = 0;
    for (const int64_t i : lanes) sum += first + i < count ? terms[first + i] : 0;
    sum = lanes.sum(sum);
    if (lanes.leads()) sums[run] = take_root ? std::sqrt(sum) : sum;
  }
};

struct LimitGradients {
  const double* norm;
  double max_norm;
  template <class T>
  VT_HD void operator()(const Piece<T>& piece, int64_t, Lanes lanes) const {
    if (*norm <= max_norm) return;
    const T factor = static_cast<T>(max_norm / *norm);
    for (const int64_t i : lanes) piece.gradients[i] *= factor;
  }
};

struct SgdRule {
  const double* rate;
  SgdOptions options;
  template <class T>
  VT_HD void operator()(const Piece<T>& piece, int64_t, Lanes lanes) const {
    const T lr = static_cast<T>(*rate);
    const T momentum = static_cast<T>(options.momentum);
    const T decay = static_cast<T>(options.weight_decay);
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
    // Each piece counts its own steps, since a parameter may be unfrozen late. The exchange makes
    // every lane read the count before one writes it.
    T& steps = piece.moments[2 * kPieceLength];
    const T count = lanes.max(steps + 1);
    if (lanes.leads()) steps = count;
    const T step = static_cast<T>(*rate) / -std::expm1(count * static_cast<T>(log_beta1));
    const T unbias = 1 / -std::expm1(count * static_cast<T>(log_beta2));
    const T keep = static_cast<T>(1 - *rate * options.weight_decay);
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

int64_t address_of(const Tensor& x) {
  return reinterpret_cast<int64_t>(detail::state_of(x).storage->block.data());
}

bool takes_part(const Tensor& parameter) {
  return parameter.requires_grad() && parameter.grad().defined();
}

void require_share(std::string_view op, std::string_view name, double value) {
  require(value >= 0 && value < 1, op, name, " must be at least 0 and under 1, got ", value);
}

}  // namespace

Optimizer::Optimizer(std::vector<Tensor> parameters, double rate, int64_t state_per_piece)
    : parameters_(std::move(parameters)) {
  require(!parameters_.empty(), "Optimizer", "the list of parameters is empty");
  require_same_device("Optimizer", parameters_);
  const Tensor& first = parameters_[0];
  std::set<const void*> seen;
  int64_t pieces = 0;
  for (const Tensor& parameter : parameters_) {
    require(parameter.dtype() == compute_dtype(first.dtype()), "Optimizer",
            "parameters must be all f32 or all f64, got ", parameter.dtype(),
            "; for bf16, keep f32 weights and set mode().precision");
    require(detail::state_of(parameter).slot.tape == 0, "Optimizer", "a ", parameter.shape(),
            " parameter is the result of a recorded op; use detach(x).set_requires_grad()");
    require(seen.insert(detail::state_of(parameter).storage.get()).second, "Optimizer", "a ",
            parameter.shape(), " parameter is listed twice");
    pieces += ceil_div(parameter.numel(), kPieceLength);
  }
  moments_ = zeros({pieces, state_per_piece}, first.options());
  table_ = empty({0, kPieceFields}, first.options(DType::i64));
  rate_on_device_ = empty({}, first.options(DType::f64));
  set_learning_rate(rate);
}

void Optimizer::set_learning_rate(double rate) {
  detail::require_not_capturing(
      "set_learning_rate",
      "change the rate, since a replay would repeat the value; set it between steps");
  require(rate >= 0 && std::isfinite(rate), "Optimizer",
          "the learning rate must be finite and not negative, got ", rate);
  learning_rate_ = rate;
  rate_on_device_.fill(rate);
}

// A leaf keeps its gradient buffer, so after the first step the table stands.
void Optimizer::refresh_table() {
  std::vector<int64_t> addresses;
  for (const Tensor& parameter : parameters_) {
    addresses.push_back(takes_part(parameter) ? address_of(parameter.grad()) : 0);
  }
  if (addresses == addresses_) return;
  detail::require_not_capturing(
      "Optimizer", "train other parameters than its first run did; make a new CapturedStep");

  const int64_t bytes = size_of(moments_.dtype());
  std::vector<int64_t> rows;
  int64_t moments = address_of(moments_);
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const int64_t count = parameters_[i].numel();
    for (int64_t at = 0; at < count; at += kPieceLength, moments += moments_.size(1) * bytes) {
      if (addresses[i] == 0) continue;
      rows.insert(rows.end(), {address_of(parameters_[i]) + at * bytes, addresses[i] + at * bytes,
                               moments, smaller(kPieceLength, count - at)});
    }
  }
  table_ = from_values(rows, {std::ssize(rows) / kPieceFields, kPieceFields}, table_.options());
  addresses_ = std::move(addresses);
}

template <class Rule>
void Optimizer::for_each_element(const Rule& rule) {
  const ProfileRange range("optimizer");
  refresh_table();
  const auto run = [&]<class T>(T) {
    launch_rows(table_.device(), {table_.size(0), kPieceLength},
                EachPiece<T, Rule>{static_cast<const Piece<T>*>(table_.bytes()), rule});
  };
  moments_.dtype() == DType::f64 ? run(double{}) : run(float{});

  // The kernel wrote through raw addresses; the tape must still learn of the change.
  constexpr bool kUpdates = std::is_same_v<Rule, SgdRule> || std::is_same_v<Rule, AdamWRule>;
  for (const Tensor& parameter : parameters_) {
    if (takes_part(parameter)) (kUpdates ? parameter : parameter.grad()).mutable_bytes();
  }
}

void Optimizer::zero_grad() {
  for_each_element(ZeroGradients{});
  for (const Tensor& parameter : parameters_) {
    if (!parameter.requires_grad()) detail::state_of(parameter).grad = {};
  }
}

Tensor Optimizer::clip_grad_norm(double max_norm) {
  require(max_norm > 0, "clip_grad_norm", "max_norm must be positive, got ", max_norm);
  refresh_table();
  Tensor sums = empty({table_.size(0)}, rate_on_device_.options());
  for_each_element(SquareGradients{sums.mutable_data<double>()});
  do {
    const int64_t runs = larger<int64_t>(1, ceil_div(sums.numel(), kPieceLength));
    const Tensor fewer = empty({runs}, sums.options());
    launch_rows(
        sums.device(), {runs, kPieceLength},
        SumRuns{sums.data<double>(), sums.numel(), fewer.mutable_data<double>(), runs == 1});
    sums = fewer;
  } while (sums.numel() > 1);
  for_each_element(LimitGradients{sums.data<double>(), max_norm});
  return detail::alias(sums, {});
}

// Calls visit(name, parameter, place in moments_) for each moment of each parameter, and with an
// undefined parameter for its step count.
template <class Visit>
void Optimizer::for_each_state(const Visit& visit) const {
  int64_t first = 0;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const Tensor& parameter = parameters_[i];
    const int64_t pieces = ceil_div(parameter.numel(), kPieceLength);
    const detail::View mine = detail::View::of(moments_).narrowed(0, first, pieces);
    first += pieces;
    for (int64_t at = 0; at < moments_.size(1) && pieces > 0; at += kPieceLength) {
      const bool is_count = at + kPieceLength > moments_.size(1);
      const std::string name = is_count ? "steps" : detail::text("moment", 1 + at / kPieceLength);
      visit(detail::text(i, ".", name), is_count ? Tensor() : parameter,
            mine.narrowed(1, at, is_count ? 1 : kPieceLength));
    }
  }
}

std::map<std::string, Tensor> Optimizer::state() const {
  std::map<std::string, Tensor> named;
  for_each_state([&](const std::string& name, const Tensor& like, const detail::View& place) {
    const Tensor pieces = detail::gathered(moments_, place, Layout::planar);
    named[name] = like.defined() ? detail::alias(pieces, like.shape(), like.layout())
                                 : detail::alias(pieces, {});
  });
  return named;
}

void Optimizer::load_state(const std::map<std::string, Tensor>& saved) {
  const std::map<std::string, Tensor> wanted = state();
  for (const auto& [name, tensor] : wanted) {
    require(saved.contains(name) && saved.at(name).shape() == tensor.shape(), "Optimizer",
            "the saved state has no ", name, " of shape ", tensor.shape());
  }
  require(saved.size() == wanted.size(), "Optimizer", "the saved state has ", saved.size(),
          " tensors instead of ", wanted.size());
  for_each_state([&](const std::string& name, const Tensor& like, const detail::View& place) {
    const Tensor pieces = zeros(place.shape, moments_.options());
    if (like.defined()) {
      detail::alias(pieces, like.shape(), like.layout()).copy_from(saved.at(name));
    } else {
      pieces.fill(saved.at(name).item());
    }
    detail::copy_view(moments_, place, pieces, detail::View::of(pieces));
  });
}

Sgd::Sgd(std::vector<Tensor> parameters, const SgdOptions& options)
    : Optimizer(std::move(parameters), options.lr, kPieceLength), options_(options) {
  require_share("Sgd", "momentum", options.momentum);
}

void Sgd::step() { for_each_element(SgdRule{rate_on_device_.data<double>(), options_}); }

AdamW::AdamW(std::vector<Tensor> parameters, const AdamWOptions& options)
    : Optimizer(std::move(parameters), options.lr, 2 * kPieceLength + kCountRoom),
      options_(options) {
  require_share("AdamW", "beta1", options.beta1);
  require_share("AdamW", "beta2", options.beta2);
  require(options.eps > 0, "AdamW", "eps must be positive, got ", options.eps);
}

void AdamW::step() {
  for_each_element(AdamWRule{rate_on_device_.data<double>(), options_, std::log(options_.beta1),
                             std::log(options_.beta2)});
}

}  // namespace vt
