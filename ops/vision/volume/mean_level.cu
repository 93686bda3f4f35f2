// y = sum of d * w[d], over the sum of |w[d]|.
#include <vistape/ops/soft_argmin.h>
#include <vistape/ops/support/op.h>

namespace vt {
namespace {

constexpr double kEps = 1e-12;

// A row of the launch is a pack of pixels, and its lanes share the levels.
template <class T, int V>
struct MeanLevel {
  using A = Compute<T>;
  int64_t levels, pixels;
  const T* weights;
  A *means, *sizes;

  VT_HD void operator()(int64_t pack, Lanes lanes) const {
    const T* first = weights + pack * V + pack * V / pixels * (levels - 1) * pixels;
    Pack<A, V> moment = {}, size = {};
    for (const int64_t d : lanes) {
      const Pack<A, V> values = load<V>(first + d * pixels);
      moment += values * A(static_cast<int>(d));
      for (int i = 0; i < V; ++i) size[i] += std::abs(values[i]);
    }
    for (int i = 0; i < V; ++i) {
      size[i] = lanes.sum(size[i]);
      moment[i] = lanes.sum(moment[i]) / larger(size[i], A(kEps));
    }
    if (!lanes.leads()) return;
    store(means + pack * V, moment);
    store(sizes + pack * V, size);
  }
};

template <class T, int V>
struct MeanLevelBackward {
  using A = Compute<T>;
  int64_t levels, pixels;
  const T* weights;
  const A *means, *sizes, *dy;
  T* gradient;

  VT_HD void operator()(int64_t pack, Lanes lanes) const {
    const int64_t first = pack * V + pack * V / pixels * (levels - 1) * pixels;
    const Pack<A, V> size = load<V>(sizes + pack * V);
    Pack<A, V> mean = load<V>(means + pack * V), scale = load<V>(dy + pack * V);
    for (int i = 0; i < V; ++i) {
      scale[i] /= larger(size[i], A(kEps));
      if (size[i] < A(kEps)) mean[i] = 0;
    }
    for (const int64_t d : lanes) {
      Pack<A, V> values = load<V>(weights + first + d * pixels);
      for (int i = 0; i < V; ++i)
        values[i] = A(static_cast<int>(d)) - (A(values[i] > 0) - A(values[i] < 0)) * mean[i];
      store(gradient + first + d * pixels, values * scale);
    }
  }
};

}  // namespace

Tensor mean_level(const Tensor& weights) {
  constexpr std::string_view kOp = "mean_level";
  const ProfileRange range(kOp);
  require_rank(kOp, "the weights", weights, 4, "[N, D, H, W]");
  const Tensor x = detail::converted(weights, Layout::planar);
  const int64_t levels = x.size(1), pixels = x.size(2) * x.size(3);
  const Tensor means =
      empty({x.size(0), x.size(2), x.size(3)}, x.options(compute_dtype(x.dtype())));
  const Tensor sizes = empty(means.shape(), means.options());
  const auto rows = [=, count = means.numel()](int width) {
    return Rows{count / width, levels, 4 * width, width > 1 ? 8 : 1};
  };
  dispatch_packed(kOp, x.dtype(), pixels, [&]<class T, int V>() {
    using A = Compute<T>;
    launch_rows(x.device(), rows(V),
                MeanLevel<T, V>{levels, pixels, x.data<T>(), means.mutable_data<A>(),
                                sizes.mutable_data<A>()});
  });
  return record(kOp, {weights}, means, [=](const Tensor& dy, Gradients& grads) {
    const Tensor dx = empty(x.shape(), x.options());
    dispatch_packed("mean_level.backward", x.dtype(), pixels, [&]<class T, int V>() {
      using A = Compute<T>;
      launch_rows(x.device(), rows(V),
                  MeanLevelBackward<T, V>{levels, pixels, x.data<T>(), means.data<A>(),
                                          sizes.data<A>(), dy.data<A>(), dx.mutable_data<T>()});
    });
    grads.add(0, dx);
  });
}

}  // namespace vt
