// A fused op from its forward maths alone: it runs on the CPU and the GPU, in every float type.
#include <iostream>

#include <vistape/core.h>

struct Gate {
  VT_HD auto operator()(auto z, auto q, auto h) const {
    return (1 - vt::sigmoid(z)) * h + vt::sigmoid(z) * vt::tanh(q);
  }
};

vt::Tensor gru_update(const vt::Tensor& z, const vt::Tensor& q, const vt::Tensor& h) {
  return vt::pointwise("gru_update", Gate{}, z, q, h);
}

int main() try {
  const vt::Device device = vt::Device::automatic();
  const vt::GradcheckResult check = vt::gradcheck(
      [](const auto& in) { return gru_update(in[0], in[1], in[2]); },
      {vt::randn({3, 1}, {device}), vt::randn({3, 5}, {device}), vt::randn({3, 5}, {device})});
  std::cout << (check ? "gradcheck passed" : check.message) << '\n';
  return check ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
