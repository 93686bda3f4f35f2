// Ops that rescale each line along an axis by totals of that line.
#include <vistape/ops/nn/affine.h>
#include <vistape/ops/softmax.h>
#include <vistape/ops/support/along.h>
#include <vistape/ops/support/special.h>

namespace vt {
namespace {

using namespace detail;

// V lines that lie side by side.
template <class T, int V>
struct Lines {
  using A = Compute<T>;
  using Values = Pack<A, V>;
  const T *in, *given;
  T* out;
  int64_t step;
  Lanes lanes;

  VT_HD Values x(int64_t i) const { return load<V>(in + i * step); }
  VT_HD Values dy(int64_t i) const { return load<V>(given + i * step); }
  VT_HD void set(int64_t i, const Values& values) const { store(out + i * step, values); }
  template <class Term>
  VT_HD Values sum(const Term& term) const {
    Values total = {};
    for (const int64_t i : lanes) total += term(i);
    return each(total, [&](A own) { return lanes.sum(own); });
  }
  template <class Function>
  VT_HD static Values each(Values values, const Function& function) {
    VT_UNROLL
    for (int k = 0; k < V; ++k) values[k] = function(values[k]);
    return values;
  }
  VT_HD static Values exp(const Values& values) {
    return each(values, [](A value) { return exponential(value); });
  }
};

// A rule's backward has as x the tensor that the op saved: its output, or its input.
struct Softmax {
  static constexpr bool kSavesOutput = true;
  bool logarithm;

  template <class T, int V, class A = Compute<T>>
  VT_HD void forward(const Lines<T, V>& at) const {
    // Subtracting the peak keeps the exponentials in range.
    auto peak = at.each({}, [](A) { return A(-INFINITY); });
    for (const int64_t i : at.lanes) {
      const auto values = at.x(i);
      for (int k = 0; k < V; ++k) peak[k] = larger(peak[k], values[k]);
    }
    peak = at.each(peak, [&](A own) { return at.lanes.max(own); });
    const auto total = at.sum([&](int64_t i) { return at.exp(at.x(i) - peak); });
    if (logarithm) {
      const auto log_total = at.each(total, [](A sum) { return std::log(sum); });
      for (const int64_t i : at.lanes) at.set(i, at.x(i) - peak - log_total);
    } else {
      const auto scale = at.each(total, [](A sum) { return 1 / sum; });
      for (const int64_t i : at.lanes) at.set(i, at.exp(at.x(i) - peak) * scale);
    }
  }

  template <class T, int V>
  VT_HD void backward(const Lines<T, V>& at) const {
    if (logarithm) {
      const auto total = at.sum([&](int64_t i) { return at.dy(i); });
      for (const int64_t i : at.lanes) at.set(i, at.dy(i) - at.exp(at.x(i)) * total);
    } else {
      const auto dot = at.sum([&](int64_t i) { return at.dy(i) * at.x(i); });
      for (const int64_t i : at.lanes) at.set(i, at.x(i) * (at.dy(i) - dot));
    }
  }
};

struct Normalize {
  static constexpr bool kSavesOutput = false;
  bool squared;
  double eps;

  template <class T, int V, class A = Compute<T>>
  VT_HD Pack<A, V> length(const Lines<T, V>& at) const {
    const auto total = at.sum([&](int64_t i) {
      return at.each(at.x(i), [&](A x) { return squared ? x * x : std::abs(x); });
    });
    return at.each(total, [&](A sum) { return squared ? std::sqrt(sum) : sum; });
  }

  template <class T, int V, class A = Compute<T>>
  VT_HD void forward(const Lines<T, V>& at) const {
    const auto scale = at.each(length(at), [&](A size) { return 1 / larger(size, A(eps)); });
    for (const int64_t i : at.lanes) at.set(i, at.x(i) * scale);
  }

  template <class T, int V, class A = Compute<T>>
  VT_HD void backward(const Lines<T, V>& at) const {
    const auto sizes = length(at);
    const auto scale = at.each(sizes, [&](A size) { return 1 / larger(size, A(eps)); });
    auto dot = at.sum([&](int64_t i) { return at.dy(i) * at.x(i); });
    for (int k = 0; k < V; ++k) dot[k] *= sizes[k] < A(eps) ? 0 : scale[k];
    for (const int64_t i : at.lanes) {
      auto slope = at.x(i);
      for (int k = 0; k < V; ++k)
        slope[k] = squared ? slope[k] * scale[k] : A(slope[k] > 0) - A(slope[k] < 0);
      at.set(i, scale * (at.dy(i) - slope * dot));
    }
  }
};

struct Standardize {
  static constexpr bool kSavesOutput = false;
  double eps, share;

  // The mean, and one over the deviation.
  template <class T, int V, class A = Compute<T>>
  VT_HD TwoSums<A, V> statistics(const Lines<T, V>& at) const {
    const auto mean = at.sum([&](int64_t i) { return at.x(i); }) * A(share);
    const auto squares = at.sum([&](int64_t i) { return (at.x(i) - mean) * (at.x(i) - mean); });
    return {mean, at.each(squares, [&](A sum) { return 1 / std::sqrt(sum * A(share) + A(eps)); })};
  }

  VT_HD void forward(const auto& at) const {
    const auto [mean, scale] = statistics(at);
    for (const int64_t i : at.lanes) at.set(i, (at.x(i) - mean) * scale);
  }

  VT_HD void backward(const auto& at) const {
    const auto found = statistics(at);
    const auto y = [&](int64_t i) { return (at.x(i) - found.first) * found.second; };
    const auto plain = at.sum([&](int64_t i) { return at.dy(i); }) * share;
    const auto along = at.sum([&](int64_t i) { return at.dy(i) * y(i); }) * share;
    for (const int64_t i : at.lanes) at.set(i, (at.dy(i) - plain - y(i) * along) * found.second);
  }
};

template <class T, int V, class Rule, bool kBackward>
struct EachLine {
  Rule rule;
  Along along;
  const T *in, *dy;
  T* out;
  VT_HD void operator()(int64_t pack, Lanes lanes) const {
    const int64_t at = along.start(pack * V);
    const Lines<T, V> lines{in + at, kBackward ? dy + at : nullptr, out + at, along.step, lanes};
    if constexpr (kBackward)
      rule.backward(lines);
    else
      rule.forward(lines);
  }
};

template <bool kBackward, class Rule>
Tensor run(std::string_view op, const Rule& rule, const Along& along, const Tensor& x,
           const Tensor& dy) {
  const Layout layout = x.layout();
  Tensor result = empty(x.shape(), x.options(layout));
  dispatch_packed(op, x.dtype(), along.step, [&]<class T, int V>() {
    // Long lines are shared among lanes, or packs would leave a GPU too few threads.
    const Rows packs = {along.count / V, along.length, 8 * V, along.length >= 32 ? 8 : 1};
    launch_rows(
        x.device(), V > 1 ? packs : along.rows(8),
        EachLine<T, V, Rule, kBackward>{rule, along, x.data<T>(layout), data_or_null<T>(dy, layout),
                                        result.mutable_data<T>(layout)});
  });
  return result;
}

template <class Rule>
Tensor rescale_lines(std::string_view op, const Tensor& x, int axis, const Rule& rule) {
  const ProfileRange range(op);
  const Along along(x, x.shape().axis(op, axis));
  const Tensor y = run<false>(op, rule, along, x, {});
  const Tensor saved = Rule::kSavesOutput ? y : x;
  return record(op, {x}, y, [=](const Tensor& dy, Gradients& grads) {
    grads.add(0, run<true>(op, rule, along, saved, dy));
  });
}

Tensor normalize(std::string_view op, const Tensor& x, int axis, const Normalize& rule) {
  require(rule.eps > 0, op, "eps must be positive, got ", rule.eps);
  return rescale_lines(op, x, axis, rule);
}

}  // namespace

Tensor detail::standardized(const Tensor& x, double eps) {
  return rescale_lines("layer_norm", x, -1, Standardize{eps, 1 / double(x.size(-1))});
}
Tensor softmax(const Tensor& x, int axis) {
  return rescale_lines("softmax", x, axis, Softmax{false});
}
Tensor log_softmax(const Tensor& x, int axis) {
  return rescale_lines("log_softmax", x, axis, Softmax{true});
}
Tensor l1_normalize(const Tensor& x, int axis, double eps) {
  return normalize("l1_normalize", x, axis, {false, eps});
}
Tensor l2_normalize(const Tensor& x, int axis, double eps) {
  return normalize("l2_normalize", x, axis, {true, eps});
}

}  // namespace vt
