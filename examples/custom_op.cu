// A custom op in one file: it runs on the CPU and the GPU, in every float type.
#include <iostream>

#include <vistape/core.h>

struct Cube {
  template <class T>
  VT_HD T operator()(T x) const {
    return x * x * x;
  }
};

struct CubeBackward {
  template <class T>
  VT_HD T operator()(T x, T dy) const {
    return 3 * x * x * dy;
  }
};

vt::Tensor cube(const vt::Tensor& x) {
  return vt::record("cube", {x}, vt::map(Cube{}, x),
                    [x](const vt::Tensor& dy, vt::Gradients& grads) {
                      grads.add(0, vt::map(CubeBackward{}, x, dy));
                    });
}

int main() try {
  const vt::Tensor x =
      vt::from_values({1, 2, 3}, {3}, {vt::Device::automatic()}).set_requires_grad();
  vt::Graph graph;
  graph.backward(vt::sum(cube(x)));
  std::cout << x.grad() << '\n';

  const vt::GradcheckResult check = vt::gradcheck([](const auto& in) { return cube(in[0]); }, {x});
  std::cout << (check ? "gradcheck passed" : check.message) << '\n';
  return check ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
