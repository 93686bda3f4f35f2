// Trains a network whose activation is the op of curve.h, in mixed precision and as a captured
// step.
#include <iostream>

#include <vistape/vistape.h>

#include "curve.h"

struct Net : vt::Module {
  vt::Linear hidden, out;
  vt::Tensor knots;

  explicit Net(const vt::Scope& scope)
      : Module(scope),
        hidden(scope / "hidden", 8, 64),
        out(scope / "out", 64, 1),
        knots(scope.parameter("knots", vt::arange(16) / 4)) {}

  vt::Tensor operator()(const vt::Tensor& x) const { return out(curve(hidden(x) + 0.5, knots)); }
};

int main() try {
  const vt::Device device = vt::Device::automatic();
  const vt::ModeScope mixed({.precision = vt::Precision::bf16});
  const Net net(device);
  vt::AdamW optimizer(net.parameters());
  const vt::Tensor x = vt::empty({256, 8}, {device});

  vt::CapturedStep step(device, [&] {
    optimizer.zero_grad();
    vt::Graph graph;
    const vt::Tensor loss = vt::mse_loss(net(x), vt::abs(vt::sum(x, 1, true)));
    graph.backward(loss);
    optimizer.step();
    return vt::detach(loss);
  });
  vt::Tensor loss;
  for (int i = 0; i < 500; ++i) {
    x.copy_from(vt::randn(x.shape(), {device}));
    optimizer.set_learning_rate(0.01 * vt::WarmupCosine{}(i / 500.0));
    loss = step();
    if (i % 100 == 0) std::cout << "step " << i << "  loss " << loss.item() << '\n';
  }
  std::cout << "final loss " << loss.item() << '\n';
  return loss.item() < 0.1 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
