#include <vistape/engine/ranks.h>
#include <vistape/ops/dropout.h>
#include <vistape/ops/support/op.h>
#include <vistape/tensor/random.h>

namespace vt {
namespace {

// Each run of `span` packs in memory shares one draw.
template <class T, int V>
struct Drop {
  const T* x;
  T* y;
  const int64_t* key;
  int64_t span;
  int64_t before;  // The packs of earlier shares of the batch.
  float probability;
  Compute<T> scale;
  VT_HD void operator()(int64_t i) const {
    const float draw = RandomStream(*key, span == 1 ? before + i : (before + i) / span).uniform();
    const auto values = load<V>(x + i * V);
    store(y + i * V, draw >= probability ? values * scale : Pack<Compute<T>, V>{});
  }
};

// Only the key is saved: backward draws the same mask again.
Tensor drop(std::string_view op, const Tensor& x, double probability, bool training, int64_t span) {
  require(probability >= 0 && probability <= 1, op, "the probability must be from 0 to 1, got ",
          probability);
  if (!training || probability == 0) return x;
  const Ranks* ranks = detail::ranks_of_batch();
  const int64_t before = ranks != nullptr ? ranks->share().index * x.numel() : 0;
  const auto masked = [=, layout = x.layout(),
                       key = default_generator(x.device()).next_key()](const Tensor& values) {
    Tensor y = empty(values.shape(), values.options(layout));
    dispatch_packed(op, y.dtype(), span, [&]<class T, int V>() {
      launch(y.device(), y.numel() / V,
             Drop<T, V>{values.data<T>(layout), y.mutable_data<T>(layout), key.data<int64_t>(),
                        span / V, before / V, static_cast<float>(probability),
                        Compute<T>(1 / (1 - probability))},
             8 + V);
    });
    return y;
  };
  return record(op, {x}, masked(x),
                [masked](const Tensor& dy, Gradients& grads) { grads.add(0, masked(dy)); });
}

}  // namespace

Tensor dropout(const Tensor& x, double probability, bool training) {
  return drop("dropout", x, probability, training, 1);
}

Tensor stochastic_depth(const Tensor& x, double probability, bool training) {
  return drop("stochastic_depth", x, probability, training, x.shape().sub(1).numel());
}

}  // namespace vt
