#pragma once

#include <vistape/ops/layout.h>
#include <vistape/ops/support/op.h>
#include <vistape/tensor/scatter.h>

// A reference states one element of an op's output in f64, as a sum of terms, each with its slopes
// by the inputs that it reads. The same call serves both passes: forward keeps the sum, and
// backward sends the element's gradient along the slopes.
namespace vt::detail {

/// An element of an input.
struct Entry {
  double value;
  int64_t place;  ///< -1 outside the input.
};

struct Input {
  const double* all;
  int64_t start;
  int64_t size[5];

  /// Outside the input it is zero, and has no gradient.
  template <class... Indices>
  VT_HD Entry operator()(Indices... indices) const {
    const int64_t index[] = {indices...};
    int64_t place = 0;
    for (size_t axis = 0; axis < sizeof...(indices); ++axis) {
      if (index[axis] < 0 || index[axis] >= size[axis]) return {0, -1};
      place = place * size[axis] + index[axis];
    }
    return {all[start + place], start + place};
  }
};

struct Output {
  int64_t at[5];  ///< Its indices, then zeros.
  double sum, gradient;
  Scatter<double> gradients;

  VT_HD void add(double term) { sum += term; }
  VT_HD void slope(Entry by, double derivative) const {
    if (gradients.wanted() && by.place >= 0) gradients.add(by.place, gradient * derivative);
  }
  VT_HD void add(Entry a, double factor) {
    add(a.value * factor);
    slope(a, factor);
  }
  VT_HD void add(Entry a, Entry b, double factor = 1) {
    add(a, b.value * factor);
    slope(b, a.value * factor);
  }
};

template <class Formula>
struct EachOutput {
  Formula formula;
  Input inputs[3];
  int64_t size[5];
  double* y;         // Forward.
  const double* dy;  // Backward.

  VT_HD void operator()(int64_t place, Lanes, Scatter<double> gradients) const {
    Output out{{}, 0, dy != nullptr ? dy[place] : 0, gradients};
    for (int64_t axis = 4, rest = place; axis >= 0; rest /= size[axis--])
      out.at[axis] = rest % size[axis];
    formula(out, inputs);
    if (y != nullptr) y[place] = out.sum;
  }
};

/// Records formula(output, inputs) for each element of `shape`. There are up to three inputs and
/// five axes. The result is f64.
template <class Formula>
Tensor by_reference(std::string_view op, const Formula& formula, const Shape& shape,
                    std::vector<Tensor> inputs) {
  EachOutput<Formula> each{formula, {}, {1, 1, 1, 1, 1}, nullptr, nullptr};
  std::copy(shape.begin(), shape.end(), each.size);
  // The inputs lie end to end, so that one scatter serves all their gradients.
  for (int64_t i = 0, start = 0; i < std::ssize(inputs); start += inputs[i++].numel()) {
    each.inputs[i].start = start;
    std::copy(inputs[i].shape().begin(), inputs[i].shape().end(), each.inputs[i].size);
    inputs[i] = reshape(to(inputs[i], DType::f64), {inputs[i].numel()});
  }
  const Tensor all = concat(std::exchange(inputs, {}), 0);
  const auto pass = [each, all](double* y, const double* dy) {
    EachOutput<Formula> ready = each;
    for (Input& input : ready.inputs) input.all = all.data<double>();
    ready.y = y;
    ready.dy = dy;
    return ready;
  };
  const Tensor y = empty(shape, all.options());
  // Forward is a scatter to nothing, so that a formula is compiled once.
  scatter_add<double>(y.device(), {}, {{y.numel(), 1, 64}, y.numel()},
                      pass(y.mutable_data<double>(), nullptr));
  return record(op, {all}, y, [pass](const Tensor& dy, Gradients& grads) {
    scatter_add<double>(dy.device(), grads.buffer(0), {{dy.numel(), 1}},
                        pass(nullptr, dy.data<double>()));
  });
}

}  // namespace vt::detail
