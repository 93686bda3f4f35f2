// Two ops from their rules: a warp, and the RoI align of roi_align.h. It checks the second, and
// trains with it: a box slides until it frames a target.
#include <iostream>

#include "roi_align.h"

struct Warp {
  VT_HD auto operator()(vt::Tap tap, auto dx, auto dy) const {
    return tap.map(vt::linear_at(dy, tap.y), vt::linear_at(dx, tap.x));
  }
};

vt::Tensor my_warp(const vt::Tensor& x, const vt::Tensor& flow) {
  return vt::gather_taps("my_warp", Warp{}, x, x.shape(), {}, vt::per_pixel<2>(flow));
}

int main() try {
  const vt::Device device = vt::Device::automatic();
  const vt::Tensor first = vt::zeros({1}, {device, vt::DType::i64});
  const auto crop = [&](const std::vector<vt::Tensor>& in) {
    return roi_align(in[0], in[1], first, {.rows = 7, .columns = 7, .samples = 2});
  };
  // Each pixel holds its own place.
  const vt::Tensor image = vt::pixel_grid(32, 32, {device}) / 32;
  const vt::Tensor wanted = vt::from_values({4.3, 6.1, 20.2, 27.6}, {1, 4}, {device});
  const vt::GradcheckResult check = vt::gradcheck(crop, {vt::sin(9 * image), wanted});
  std::cout << (check ? "gradcheck passed" : check.message) << '\n';

  // The target is in a copy of the image that has moved by one pixel, as its box has.
  const vt::Tensor target = crop({my_warp(image, vt::ones(image.shape(), {device})), wanted - 1});
  const vt::Tensor box = vt::from_values({12, 12, 18, 18}, {1, 4}, {device}).set_requires_grad();
  vt::AdamW optimizer({box}, {.weight_decay = 0});
  for (int step = 0; step < 200; ++step) {
    vt::Graph graph;
    graph.backward(vt::mean(vt::square(crop({image, box}) - target)));
    optimizer.set_learning_rate(vt::WarmupCosine{}(step / 200.0));
    optimizer.step();
    optimizer.zero_grad();
  }
  std::cout << box << '\n';
  return check && vt::max(vt::abs(box - wanted)).item() < 0.05 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
