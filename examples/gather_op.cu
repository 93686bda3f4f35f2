// Checks the op of curve.h, and a version of it with a wrong gradient.
#include <iostream>

#include "curve.h"

// The mistake: the whole gradient goes to the left knot.
struct WrongBackward {
  const double *x, *dy;
  int64_t count;
  VT_HD void operator()(int64_t i, vt::Lanes, vt::Scatter<double> dknots) const {
    dknots.add(Segment<double>(x[i], count).left, dy[i]);
  }
};

vt::Tensor wrong_curve(const vt::Tensor& x, const vt::Tensor& knots) {
  const auto backward = [x, knots](const vt::Tensor& dy, vt::Gradients& grads) {
    vt::scatter_add<double>(x.device(), grads.buffer(0), {{x.numel(), 1}},
                            WrongBackward{x.data<double>(), dy.data<double>(), knots.numel()});
  };
  return vt::record("wrong_curve", {knots}, curve(x, vt::detach(knots)), backward);
}

int main() try {
  const vt::TensorOptions exact = {vt::Device::automatic(), vt::DType::f64};
  const vt::Tensor x = vt::from_values({0.1, 0.2, 0.7}, {3}, exact);
  const vt::Tensor knots = vt::from_values({0, 3, 1}, {3}, exact);

  const auto right = vt::gradcheck([](const auto& in) { return curve(in[0], in[1]); }, {x, knots});
  const auto wrong = vt::gradcheck([&](const auto& in) { return wrong_curve(x, in[0]); }, {knots});
  std::cout << curve(x, knots) << '\n'
            << (right ? "curve passes" : right.message) << '\n'
            << wrong.message << '\n';
  return right && !wrong ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
