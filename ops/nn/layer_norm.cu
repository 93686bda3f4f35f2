// For the CPU, and for rows that the GPU's own kernels do not take. A row's lanes read it several
// times, but only once from DRAM.
#include <cmath>

#include <vistape/engine/capture.h>
#include <vistape/ops/nn/layer_norm.h>
#include <vistape/ops/norm.h>

namespace vt {
namespace {

using namespace detail;
constexpr std::string_view kOp = "layer_norm";

template <class T, int V>
struct Forward {
  using A = Compute<T>;
  const T* x;
  const A *weight, *bias;
  RowStatistics<A>* statistics;
  T* y;
  int64_t channels;
  A eps;

  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const auto values = [&](int64_t pack) { return load<V>(x + row * channels + pack * V); };
    Pack<A, V> total = {};
    for (const int64_t pack : lanes) total += values(pack);
    RowStatistics<A> found{lanes.sum(total.sum()) / A(channels), 1};
    Pack<A, V> squares = {};
    for (const int64_t pack : lanes) {
      const Pack<A, V> centred = found.standardized(values(pack));
      squares += centred * centred;
    }
    found.scale = 1 / std::sqrt(lanes.sum(squares.sum()) / A(channels) + eps);
    for (const int64_t pack : lanes) {
      Pack<A, V> result = found.standardized(values(pack)) * pack_or<V>(weight, pack, 1);
      result += pack_or<V>(bias, pack, 0);
      store(y + row * channels + pack * V, result);
    }
    if (lanes.leads()) statistics[row] = found;
  }
};

template <class T, int V>
struct GradientTerms {
  using A = Compute<T>;
  const T *x, *dy;
  const RowStatistics<A>* statistics;
  int64_t channels;

  VT_HD Pack<A, V> standardized(int64_t row, int64_t pack) const {
    const RowStatistics<A> found = statistics[row];
    return found.standardized(load<V>(x + row * channels + pack * V));
  }
  VT_HD TwoSums<A, V> operator()(int64_t row, int64_t pack) const {
    const Pack<A, V> gradient = load<V>(dy + row * channels + pack * V);
    return {gradient * standardized(row, pack), gradient};
  }
};

template <class T, int V>
struct InputGradient {
  using A = Compute<T>;
  GradientTerms<T, V> terms;
  const A* weight;
  T* dx;

  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const int64_t start = row * terms.channels;
    const auto given = [&](int64_t pack) {
      return load<V>(terms.dy + start + pack * V) * pack_or<V>(weight, pack, 1);
    };
    TwoSums<A, V> sums = {};
    for (const int64_t pack : lanes)
      sums += {given(pack) * terms.standardized(row, pack), given(pack)};
    const A along = lanes.sum(sums.first.sum()) / A(terms.channels);
    const RowStatistics<A> centring{lanes.sum(sums.second.sum()) / A(terms.channels),
                                    terms.statistics[row].scale};
    for (const int64_t pack : lanes) {
      Pack<A, V> total = load<V>(dx + start + pack * V);
      total += centring.standardized(given(pack) - terms.standardized(row, pack) * along);
      store(dx + start + pack * V, total);
    }
  }
};

Tensor forward(const RowNorm& norm, double eps) {
  const Tensor& x = norm.x;
  Tensor y = empty(x.shape(), x.options());
  if constexpr (kWithCuda) {
    if (layer_norm_fits_cuda(norm)) {
      layer_norm_cuda(norm, eps, y);
      return y;
    }
  }
  dispatch_packed(kOp, x.dtype(), norm.channels, [&]<class T, int V>() {
    using A = Compute<T>;
    launch_rows(x.device(), {norm.rows, norm.channels / V, 4 * V},
                Forward<T, V>{x.data<T>(), data_or_null<A>(norm.affine.weight),
                              data_or_null<A>(norm.affine.bias),
                              static_cast<RowStatistics<A>*>(norm.statistics.mutable_bytes()),
                              y.mutable_data<T>(), norm.channels, A(eps)});
  });
  return y;
}

void backward(const RowNorm& norm, const Tensor& dy, Gradients& grads) {
  // In a residual block, this already holds the gradient of the other branch.
  const Tensor dx = grads.needed(0) ? grads.buffer(0) : Tensor();
  const Device device = dy.device();
  dispatch_packed("layer_norm.backward", dy.dtype(), norm.channels, [&]<class T, int V>() {
    using A = Compute<T>;
    const int64_t packs = norm.channels / V;
    const auto add_totals = [&](int64_t rows, const auto& terms) {
      if (!grads.needed(1) && !grads.needed(2)) return;
      const Tensor dweight = empty({norm.channels}, norm.statistics.options());
      const Tensor dbias = empty({norm.channels}, norm.statistics.options());
      total_columns(device, rows, packs, terms,
                    SplitSums<A, V>{dweight.mutable_data<A>(), dbias.mutable_data<A>()});
      grads.add(1, dweight);
      grads.add(2, dbias);
    };
    if constexpr (kWithCuda && V > 1) {
      if (dx.defined() && layer_norm_fits_cuda(norm)) {
        const Tensor parts = layer_norm_backward_cuda(norm, dy, dx);
        return on_branch([&] {
          using Part = TwoSums<A, V>;
          add_totals(parts.size(0),
                     ReadTotals<Part>{static_cast<const Part*>(parts.bytes()), packs});
        });
      }
    }
    const GradientTerms<T, V> terms{norm.x.data<T>(), dy.data<T>(),
                                    static_cast<const RowStatistics<A>*>(norm.statistics.bytes()),
                                    norm.channels};
    add_totals(norm.rows, terms);
    if (!dx.defined()) return;
    launch_rows(
        device, {norm.rows, packs, 6 * V},
        InputGradient<T, V>{terms, data_or_null<A>(norm.affine.weight), dx.mutable_data<T>()});
  });
}

}  // namespace

Tensor layer_norm(const Tensor& input, const Tensor& weight, const Tensor& bias, double eps) {
  const ProfileRange range(kOp);
  float_inputs(kOp, {input, weight, bias});
  require(input.rank() > 0 && input.size(-1) > 0, kOp, "needs a last axis to normalise, got ",
          input.shape());
  require(eps > 0, kOp, "eps must be positive, got ", eps);
  const int64_t channels = input.size(-1);
  const int64_t rows = input.numel() / channels;
  const Affine affine(kOp, input, channels, weight, bias);
  const RowNorm norm{converted(input, Layout::planar), affine,
                     empty({rows, 2}, input.options(compute_dtype(input.dtype()))), rows, channels};
  return record(kOp, {input, weight, bias}, forward(norm, eps),
                [norm](const Tensor& dy, Gradients& grads) { backward(norm, dy, grads); });
}

}  // namespace vt
