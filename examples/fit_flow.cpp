// Optical flow with no network: gradient descent on the flow itself, through warp, coarse to fine.
// Usage: example_fit_flow [FIRST SECOND]; without images it uses a synthetic pair.
#include <iostream>

#include <vistape/vistape.h>

vt::Tensor soft_abs(const vt::Tensor& x) { return vt::mean(vt::sqrt(vt::square(x) + 1e-4)); }

vt::Tensor roughness(const vt::Tensor& flow, int axis) {
  return soft_abs(vt::slice(flow, axis, 1) - vt::slice(flow, axis, 0, -1));
}

vt::Tensor fit(const vt::Tensor& first, const vt::Tensor& second) {
  const vt::Shape size = first.shape().sub(2);
  const vt::Tensor flow =
      std::min(size[0], size[1]) < 12
          ? vt::zeros(first.shape().with(1, 2), first.options())
          : vt::resize_flow(fit(vt::avg_pool(first, 2), vt::avg_pool(second, 2)), size);
  vt::AdamW optimizer({flow.set_requires_grad()}, {.weight_decay = 0});
  for (int step = 0; step < 200; ++step) {
    vt::Graph graph;
    const vt::Tensor mismatch = soft_abs(vt::warp(second, flow) - first);
    graph.backward(first.numel() * (mismatch + 0.05 * (roughness(flow, 2) + roughness(flow, 3))));
    optimizer.set_learning_rate(0.1 * vt::WarmupCosine{}(step / 200.0));
    optimizer.step();
    optimizer.zero_grad();
  }
  return vt::detach(flow);
}

int main(int argc, char** argv) try {
  const vt::Device device = vt::Device::automatic();
  const vt::Batch pair = argc > 2
                             ? vt::read_pair(argv[1], argv[2])
                             : vt::flow_scenes(vt::Generator(0, device), {1, 96, 128, 48, false});
  const vt::Tensor flow = fit(vt::to(pair.first, device), vt::to(pair.second, device));
  vt::write_image("fitted_flow.png", vt::flow_picture(vt::squeeze(flow, 0)));
  std::cout << "wrote fitted_flow.png\n";
  if (!pair.truth.defined()) return 0;
  const double error = vt::endpoint_error(flow, pair.truth).item();
  const double blind = vt::endpoint_error(flow * 0, pair.truth).item();
  std::cout << "end-point error " << error << "; zero flow has " << blind << '\n';
  return error < blind / 2 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
