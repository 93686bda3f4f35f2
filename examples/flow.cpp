// Trains flownet-toy on synthetic scenes and draws a result. Usage: example_flow [STEPS]
#include <iostream>

#include <vistape/vistape.h>

int main(int argc, char** argv) try {
  const int steps = argc > 1 ? std::stoi(argv[1]) : 600;
  const vt::Device device = vt::Device::automatic();
  const vt::Generator scenes(0, device);
  const vt::FlowNetToy net(device);
  vt::AdamW optimizer(net.parameters());

  for (int step = 0; step < steps; ++step) {
    const vt::Batch batch = vt::flow_scenes(scenes, {.batch = 4});
    vt::Graph graph;
    const vt::Tensor loss = net.loss(batch);  // The end-point error at every level.
    graph.backward(loss);
    optimizer.clip_grad_norm(1);
    optimizer.set_learning_rate(3e-3 * vt::WarmupCosine{}(1.0 * step / steps));
    optimizer.step();
    optimizer.zero_grad();
    if (step % 50 == 0) std::cout << "step " << step << "  loss " << loss.item() << '\n';
  }

  const vt::Batch test = vt::flow_scenes(scenes, {.batch = 1, .height = 192, .width = 256});
  const vt::Tensor flow = net.predict(test.first, test.second);
  std::cout << "end-point error " << vt::endpoint_error(flow, test.truth).item()
            << "; wrote flow.png\n";
  const vt::Tensor truth = vt::squeeze(test.truth, 0);
  const double scale = vt::largest_magnitude(truth);
  vt::write_image("flow.png",
                  vt::picture_grid({{vt::squeeze(test.first, 0), vt::flow_picture(truth, scale),
                                     vt::flow_picture(vt::squeeze(flow, 0), scale)}}));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
