// Builds a small Swin from layers and trains it to tell shapes apart. Usage: example_swin [STEPS]
#include <iostream>

#include <vistape/vistape.h>

struct TinySwin : vt::Module {
  vt::Conv stem, embed;
  vt::SwinBlock plain, shifted;
  vt::LayerNorm norm;
  vt::Linear head;

  explicit TinySwin(const vt::Scope& scope)
      : Module(scope),
        stem(scope / "stem", 3, 16, {.kernel_size = 4, .stride = 2}),
        embed(scope / "embed", 16, 32, {.kernel_size = 4, .stride = 2}),
        plain(scope / "plain", 32, {.window = 4}),
        shifted(scope / "shifted", 32, {.window = 4, .shifted = true}),
        norm(scope / "norm", 32),
        head(scope / "head", 32, std::ssize(vt::shape_names())) {}

  vt::Tensor operator()(const vt::Tensor& images) const {
    const vt::Tensor tokens = vt::permute(embed(vt::gelu(stem(images * 4 - 2))), {0, 2, 3, 1});
    return head(vt::mean(norm(shifted(plain(tokens))), {1, 2}));
  }
};

int main(int argc, char** argv) try {
  const int steps = argc > 1 ? std::stoi(argv[1]) : 2000;
  const vt::Device device = vt::Device::automatic();
  const vt::Generator shapes(0, device);
  const TinySwin net(device);
  vt::AdamW optimizer(net.parameters());

  for (int step = 0; step < steps; ++step) {
    const vt::Batch batch = vt::shape_images(shapes, {.batch = 32, .height = 32, .width = 32});
    vt::Graph graph;
    const vt::Tensor loss = vt::cross_entropy(net(batch.first), batch.truth);
    graph.backward(loss);
    optimizer.set_learning_rate(3e-3 * vt::WarmupCosine{}(1.0 * step / steps));
    optimizer.step();
    optimizer.zero_grad();
    if (step % 200 == 0) std::cout << "step " << step << "  loss " << loss.item() << '\n';
  }

  const vt::Batch test = vt::shape_images(shapes, {.batch = 256, .height = 32, .width = 32});
  std::cout << "accuracy "
            << 100 * vt::mean(vt::equal(vt::argmax(net(test.first), 1), test.truth)).item()
            << " %\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
