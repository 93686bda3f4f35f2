#include <bit>
#include <cmath>
#include <set>

#include <vistape/engine/optim/table.h>

namespace vt {

using namespace detail;

Optimizer::Optimizer(std::vector<Tensor> parameters, double rate, double decay,
                     int64_t state_per_piece)
    : parameters_(std::move(parameters)),
      lr_scales_(parameters_.size(), 1),
      decays_(parameters_.size(), decay) {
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
    require(seen.insert(&storage_of(parameter)).second, "Optimizer", "a ", parameter.shape(),
            " parameter is listed twice");
    pieces += ceil_div(parameter.numel(), kPieceLength);
  }
  moments_ = zeros({pieces, state_per_piece}, first.options());
  rate_on_device_ = empty({}, first.options(DType::f64));
  set_learning_rate(rate);
}

void Optimizer::set_learning_rate(double rate) {
  detail::note_host_work(
      "set_learning_rate",
      "change the rate, since a replay would repeat the value; set it between steps");
  require(rate >= 0 && std::isfinite(rate), "Optimizer",
          "the learning rate must be finite and not negative, got ", rate);
  learning_rate_ = rate;
  rate_on_device_.fill(rate);
}

void Optimizer::set_group(const std::vector<Tensor>& members, const GroupOptions& options) {
  for (const double value : {options.lr_scale.value_or(0), options.weight_decay.value_or(0)}) {
    require(value >= 0 && std::isfinite(value), "set_group",
            "lr_scale and weight_decay must be finite and not negative, got ", value);
  }
  std::vector<int64_t> places;
  for (const Tensor& member : members) {
    const auto place = std::find_if(parameters_.begin(), parameters_.end(), [&](const Tensor& x) {
      return &storage_of(x) == &storage_of(member);
    });
    require(place != parameters_.end(), "set_group", "a ", member.shape(),
            " tensor is not among the optimiser's parameters");
    places.push_back(place - parameters_.begin());
  }
  for (const int64_t i : places) {
    lr_scales_[i] = options.lr_scale.value_or(lr_scales_[i]);
    decays_[i] = options.weight_decay.value_or(decays_[i]);
  }
  tables_.clear();
}

std::vector<Tensor> Optimizer::with_gradients(bool even_cleared) const {
  std::vector<Tensor> chosen = parameters_;
  for (Tensor& parameter : chosen) {
    const bool has_one = parameter.requires_grad() && parameter.grad().defined();
    if (!has_one || (storage_of(parameter.grad()).is_cleared && !even_cleared)) parameter = {};
  }
  return chosen;
}

Tensor Optimizer::table_to_write(bool values, bool even_cleared) {
  // A captured step's zero_grad() cannot make its table, which the step's first run must then have.
  if (!even_cleared) table_for(with_gradients(true));
  const std::vector<Tensor> chosen = with_gradients(even_cleared);
  // The kernels go through raw addresses, so the hooks must be told here.
  for (const Tensor& parameter : chosen) {
    if (!parameter.defined()) continue;
    parameter.grad().bytes();
    (values ? parameter : parameter.grad()).mutable_bytes();
  }
  return table_for(chosen);
}

// A leaf keeps its gradient's memory, so a steady run needs the same few tables over and over.
Tensor Optimizer::table_for(const std::vector<Tensor>& chosen) {
  std::vector<int64_t> addresses(chosen.size());
  for (size_t i = 0; i < chosen.size(); ++i)
    addresses[i] = chosen[i].defined() ? address_of(chosen[i].grad()) : 0;
  if (tables_.contains(addresses)) return tables_[addresses];
  constexpr size_t kMostTables = 8;
  if (tables_.size() >= kMostTables)
    std::erase_if(tables_, [](const auto& entry) { return detail::is_sole_owner(entry.second); });

  const int64_t bytes = size_of(moments_.dtype());
  std::vector<int64_t> rows;
  int64_t moments = address_of(moments_);
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const int64_t count = parameters_[i].numel();
    for (int64_t at = 0; at < count; at += kPieceLength, moments += moments_.size(1) * bytes) {
      if (addresses[i] == 0) continue;
      rows.insert(rows.end(),
                  {address_of(parameters_[i]) + at * bytes, addresses[i] + at * bytes, moments,
                   smaller(kPieceLength, count - at), std::bit_cast<int64_t>(lr_scales_[i]),
                   std::bit_cast<int64_t>(decays_[i])});
    }
  }
  detail::note_host_work("Optimizer",
                         "train other parameters than its first run did; make a new CapturedStep");
  constexpr int64_t kFields = sizeof(detail::Piece<float>) / sizeof(int64_t);
  return tables_[addresses] =
             from_values(rows, {std::ssize(rows) / kFields, kFields}, moments_.options(DType::i64));
}

}  // namespace vt
