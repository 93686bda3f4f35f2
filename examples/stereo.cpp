// Trains ganet-toy on a short disparity range, then uses its weights for a longer one.
// Usage: example_stereo [STEPS]
#include <iostream>

#include <vistape/vistape.h>

int main(int argc, char** argv) try {
  const int steps = argc > 1 ? std::stoi(argv[1]) : 400;
  const vt::Device device = vt::Device::automatic();
  const vt::Generator scenes(0, device);
  const vt::GaNetToy net(device, {.max_disparity = 32});
  vt::AdamW optimizer(net.parameters());

  for (int step = 0; step < steps; ++step) {
    const vt::Batch batch =
        vt::stereo_scenes(scenes, {.batch = 4, .height = 48, .width = 128, .reach = 32});
    vt::Graph graph;
    const vt::Tensor loss = vt::smooth_l1_loss(net(batch.first, batch.second), batch.truth);
    graph.backward(loss);
    optimizer.set_learning_rate(4e-3 * vt::OneCycle{}(1.0 * step / steps));
    optimizer.step();
    optimizer.zero_grad();
    if (step % 50 == 0) std::cout << "step " << step << "  loss " << loss.item() << '\n';
  }

  const vt::GaNetToy wider(device, {.max_disparity = 48});
  vt::load_weights(wider, vt::weights_of(net));
  const vt::Batch test =
      vt::stereo_scenes(scenes, {.batch = 1, .height = 192, .width = 320, .reach = 48});
  for (const auto& [name, value] : vt::evaluate(wider, {test}))
    std::cout << name << ' ' << value << '\n';
  vt::write_image("disparity.png",
                  vt::disparity_picture(vt::squeeze(wider.predict(test.first, test.second), 0)));
  std::cout << "wrote disparity.png\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
