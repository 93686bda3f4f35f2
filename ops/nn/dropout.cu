#include <vistape/engine/ranks.h>
#include <vistape/ops/dropout.h>
#include <vistape/ops/nn/fused.h>
#include <vistape/ops/support/op.h>
#include <vistape/tensor/random.h>

namespace vt {
namespace {

// Each run of `span` packs in memory shares one draw.
template <class T, int V>
struct Drop {
  const T *x, *residual;
  T* y;
  const int64_t* key;
  int64_t span;
  int64_t before;  // The packs of earlier shares of the batch.
  float probability;
  Compute<T> scale;
  VT_HD void operator()(int64_t i) const {
    const auto values = load<V>(x + i * V);
    auto sum = residual != nullptr ? load<V>(residual + i * V) : Pack<Compute<T>, V>{};
    const float draw = RandomStream(*key, span == 1 ? before + i : (before + i) / span).uniform();
    for (int k = 0; k < V; ++k) sum[k] += draw >= probability ? values[k] * scale : 0;
    store(y + i * V, sum);
  }
};

// Only the key is saved: backward draws the same mask again.
Tensor drop(std::string_view op, const Tensor& x, double probability, bool training, int64_t span,
            const Tensor& residual = {}) {
  require(probability >= 0 && probability <= 1, op, "the probability must be from 0 to 1, got ",
          probability);
  if (!training || probability == 0) return x;
  const Ranks* ranks = detail::ranks_of_batch();
  const int64_t before = ranks != nullptr ? ranks->share().index * x.numel() : 0;
  const auto masked = [=, layout = x.layout(), key = default_generator(x.device()).next_key()](
                          const Tensor& values, const Tensor& addend) {
    Tensor y = empty(values.shape(), values.options(layout));
    dispatch_packed(op, y.dtype(), span, [&]<class T, int V>() {
      launch(y.device(), y.numel() / V,
             Drop<T, V>{values.data<T>(layout), detail::data_or_null<T>(addend, layout),
                        y.mutable_data<T>(layout), key.data<int64_t>(), span / V, before / V,
                        static_cast<float>(probability), Compute<T>(1 / (1 - probability))},
             8 + V);
    });
    return y;
  };
  return record(op, {x, residual}, masked(x, residual),
                [masked](const Tensor& dy, Gradients& grads) {
                  if (grads.needed(0)) grads.add(0, masked(dy, {}));
                  grads.add(1, dy);
                });
}

}  // namespace

Tensor dropout(const Tensor& x, double probability, bool training) {
  return drop("dropout", x, probability, training, 1);
}

Tensor stochastic_depth(const Tensor& x, double probability, bool training) {
  return drop("stochastic_depth", x, probability, training, x.shape().sub(1).numel());
}

Tensor detail::add_unless_dropped(const Tensor& residual, const Tensor& x, double probability) {
  return drop("stochastic_depth", x, probability, true, x.shape().sub(1).numel(), residual);
}

}  // namespace vt
