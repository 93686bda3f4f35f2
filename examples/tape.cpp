// The tape, on three ops.
#include <fstream>
#include <iostream>

#include <vistape/core.h>

int main() try {
  const vt::Tensor w = vt::from_values({0.5, -1, 2}, {3}).set_requires_grad();
  const vt::Tensor x = vt::from_values({1, 2, 3}, {3});

  vt::Graph graph;
  const vt::Tensor product = w * x;
  const vt::Tensor loss = vt::sum(vt::square(product));
  std::cout << graph.table();
  std::ofstream("tape.dot") << graph.graphviz();

  graph.retain_grad(product);
  graph.backward(loss);
  std::cout << product.grad() << '\n' << w.grad() << '\n';
  return w.grad().to_vector() == std::vector<float>{1, -8, 36} ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
