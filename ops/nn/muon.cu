// Matrices of about one height are padded with zeros into a batch, which changes no singular value,
// so that a few products serve them all.
#include <bit>
#include <cmath>

#include <vistape/engine/optim/table.h>
#include <vistape/ops/ops.h>
#include <vistape/ops/support/op.h>

namespace vt {
namespace {

using namespace detail;

int64_t columns_of(const Tensor& weight) { return weight.numel() / weight.size(0); }

bool is_matrix(const Tensor& weight) {
  return weight.rank() >= 2 && weight.size(0) >= 16 && columns_of(weight) >= 16;
}

template <class T>
struct Padded {
  T* values;
  int64_t columns, pitch;
  VT_HD T& operator[](int64_t i) const { return values[i / columns * pitch + i % columns]; }
};

template <class T>
struct LookAhead {
  const T* gradients;
  T* state;
  Padded<T> direction;
  T momentum;
  VT_HD void operator()(int64_t i) const {
    T& velocity = state[i / kPieceLength * kAdamWState + i % kPieceLength];
    velocity = momentum * velocity + gradients[i];
    direction[i] = gradients[i] + momentum * velocity;
  }
};

template <class T>
struct Descend {
  T* values;
  Padded<T> direction;
  const double* rate;
  double decay, gain;
  VT_HD void operator()(int64_t i) const {
    values[i] -=
        static_cast<T>(*rate * decay) * values[i] + static_cast<T>(*rate * gain) * direction[i];
  }
};

// Five Newton-Schulz steps, whose polynomial trades exactness for speed: singular values that are
// not tiny end between about 0.7 and 1.2.
Tensor nearly_orthogonal(const Tensor& matrices) {
  const Tensor diagonal = 3.4445 * eye(matrices.size(1), matrices.options());
  Tensor x = matrices / (norm(matrices, {1, 2}, true) + 1e-12);
  for (int i = 0; i < 5; ++i) {
    const Tensor gram = matmul(x, x, {.transpose_b = true});
    x = matmul(diagonal - 4.7750 * gram + 2.0315 * matmul(gram, gram), x);
  }
  return to(x, matrices.dtype());
}

}  // namespace

Muon::Muon(std::vector<Tensor> parameters, const MuonOptions& options)
    : Optimizer(std::move(parameters), options.adamw.lr, options.adamw.weight_decay, kAdamWState),
      options_(options) {
  require_options("Muon", options.adamw);
  require_share("Muon", "momentum", options.momentum);
}

void Muon::step() {
  const NoGrad pause;
  table_to_write(true);  // For the hooks and for zero_grad(), as with the other rules.
  std::vector<Tensor> rest = with_gradients(false);
  std::map<int64_t, std::vector<size_t>> by_height;
  for (size_t i = 0; i < rest.size(); ++i) {
    if (!rest[i].defined() || !is_matrix(rest[i])) continue;
    const int64_t rows = rest[i].size(0),
                  padded = std::max<int64_t>(128, std::bit_ceil<uint64_t>(rows));
    // The CPU pays for padding, and not for launches.
    moments_.device().is_cuda() ? by_height[padded].push_back(i) : step_matrices({i}, rows);
    rest[i] = {};
  }
  adamw_step(table_for(rest), moments_.dtype(), rate_on_device_, options_.adamw);
  for (const auto& [rows, members] : by_height) step_matrices(members, rows);
}

void Muon::step_matrices(const std::vector<size_t>& members, int64_t rows) {
  const ProfileRange range("optimizer");
  int64_t pitch = 0;
  for (const size_t i : members)
    pitch = std::max(pitch, ceil_div(columns_of(parameters_[i]), 8) * 8);
  std::vector<int64_t> first_piece = {0};
  for (const Tensor& weight : parameters_)
    first_piece.push_back(first_piece.back() + ceil_div(weight.numel(), kPieceLength));

  const auto run = [&]<class T>(T) {
    Tensor batch = zeros({std::ssize(members), rows, pitch}, moments_.options());
    const auto for_each_member = [&](const auto& functor_for) {
      T* place = batch.mutable_data<T>();
      for (const size_t i : members) {
        const Tensor& weight = parameters_[i];
        launch(batch.device(), weight.numel(),
               functor_for(i, weight, Padded<T>{place, columns_of(weight), pitch}), 8);
        place += rows * pitch;
      }
    };
    for_each_member([&](size_t i, const Tensor& weight, Padded<T> direction) {
      return LookAhead<T>{weight.grad().data<T>(weight.layout()),
                          moments_.mutable_data<T>() + first_piece[i] * kAdamWState, direction,
                          static_cast<T>(options_.momentum)};
    });
    batch = nearly_orthogonal(batch);
    for_each_member([&](size_t i, const Tensor& weight, Padded<T> direction) {
      // AdamW's updates have a root mean square near 0.2.
      const double gain = 0.2 * std::sqrt(std::max(weight.size(0), direction.columns));
      return Descend<T>{weight.mutable_data<T>(weight.layout()), direction,
                        rate_on_device_.data<double>(), lr_scales_[i] * decays_[i],
                        lr_scales_[i] * gain};
    });
  };
  moments_.dtype() == DType::f64 ? run(double{}) : run(float{});
}

}  // namespace vt
