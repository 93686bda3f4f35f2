#include <vistape/ops/nn/gelu.h>
#include <vistape/ops/support/special.h>
#include <vistape/tensor/backend/totals.h>
#include <vistape/tensor/map.h>

namespace vt::detail {
namespace {

template <class A>
struct Normal {
  A cdf, density;
};

template <class A>
VT_HD Normal<A> normal_at(A x) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<A, float>) {
    // normal_cdf's series, which shares the density's exponential. erff is slower than the memory.
    const float density = 0.39894228F * __expf(-0.5F * x * x);
    const float t = __fdividef(1, 1 + 0.2316419F * std::abs(x));
    const float series =
        t * (0.319381530F +
             t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
    return {x < 0 ? density * series : 1 - density * series, density};
  }
#endif
  return {normal_cdf(x), A(0.3989422804014327) * exponential(-x * x / 2)};
}

struct Gelu {
  template <class A>
  VT_HD A operator()(A x) const {
    return x * normal_at(x).cdf;
  }
};

template <class T, int V>
struct GeluGradient {
  const T *x, *dy;
  T* dx;

  struct Read {
    RawPack<T, V> x, dy;
  };
  VT_HD Nothing prepare(int64_t) const { return {}; }
  VT_HD Read read(Cell cell) const { return {load_raw<V>(x, cell.at), load_raw<V>(dy, cell.at)}; }
  VT_HD Pack<Compute<T>, V> operator()(Cell cell, const Read& read, Nothing) const {
    const auto values = read.x.widened();
    auto gradient = read.dy.widened();
    VT_UNROLL
    for (int i = 0; i < V; ++i) {
      const auto [cdf, density] = normal_at(values[i]);
      gradient[i] *= cdf + values[i] * density;
    }
    store(dx + cell.at * V, gradient);
    return gradient;
  }
};

}  // namespace

Tensor gelu_of(const Tensor& x) { return map(Gelu{}, x); }

Tensor gelu_backward(const Tensor& x, const Tensor& dy, Gradients& grads) {
  Tensor dx = empty(x.shape(), x.options());
  const Tensor dbias = empty({x.size(1)}, x.options(compute_dtype(x.dtype())));
  dispatch_packed("gelu.backward", x.dtype(), x.size(1), [&]<class T, int V>() {
    using Sums = Pack<Compute<T>, V>;
    walk_columns(x.device(), {x.size(0), x.size(1) / V},
                 GeluGradient<T, V>{x.data<T>(), dy.data<T>(), dx.mutable_data<T>()},
                 KeepTotals<Sums>{static_cast<Sums*>(dbias.mutable_bytes())});
  });
  grads.add(2, dbias);
  return dx;
}

}  // namespace vt::detail
