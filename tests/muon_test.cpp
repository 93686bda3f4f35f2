#include "shell.h"

TEST_SUITE_BEGIN("muon");

namespace {

// What five Newton-Schulz steps make of one singular value.
double evened(double value) {
  for (int i = 0; i < 5; ++i)
    value = 3.4445 * value - 4.7750 * std::pow(value, 3) + 2.0315 * std::pow(value, 5);
  return value;
}

void step_along(Optimizer& optimizer, const Inputs& gradients) {
  optimizer.zero_grad();
  Graph graph;
  Inputs terms;
  for (size_t i = 0; i < gradients.size(); ++i)
    terms.push_back(sum(optimizer.parameters()[i] * gradients[i]));
  graph.backward(sum(stack(terms)));
  optimizer.step();
}

}  // namespace

TEST_CASE("a matrix follows its Nesterov momentum, with the singular values evened out") {
  for (const Device device : devices()) {
    const TensorOptions options{device, DType::f64};
    // Each is a diagonal matrix, in the shape of a convolution's weight, a wide one and a tall one.
    const auto shaped = [&](const Tensor& diagonal) {
      const Tensor square = eye(16, options) * diagonal;
      return Inputs{reshape(pad(square, {0, 29}), {16, 5, 3, 3}), pad(square, {584, 0, 4, 0}),
                    pad(square, {0, 0, 0, 114})};
    };
    const Tensor first = linspace(1, 9, 16, options), second = linspace(5, -3, 16, options);
    Inputs weights = shaped(first);
    weights[0] = to(weights[0], Layout::channels_last);
    for (Tensor& weight : weights) weight.set_requires_grad();
    Muon muon(weights, {{.lr = 0.1, .weight_decay = 0.5}, 0.9});
    muon.set_group({weights[2]}, {.lr_scale = 2});
    step_along(muon, shaped(first));
    step_along(muon, shaped(second));

    const auto update = [&](const Tensor& direction) {
      Values values = values_of(direction / norm(direction));
      for (double& value : values) value = evened(value);
      return from_values(values, {16}, options);
    };
    for (int i = 0; i < 3; ++i) {
      const double rate = i == 2 ? 0.2 : 0.1, gain = 0.2 * std::sqrt(Values{45, 600, 130}[i]);
      Tensor expected = first;
      for (const Tensor& direction : {first, second + 0.9 * (second + 0.9 * first)})
        expected = expected * (1 - 0.5 * rate) - rate * gain * update(direction);
      CHECK(relative_error(weights[i], shaped(expected)[i]) < 1e-9);
    }
  }
}

TEST_CASE("vectors and thin matrices follow AdamW, and frozen weights stay") {
  for (const Device device : devices()) {
    const Inputs start = {randn({40}, {device}), randn({2, 40}, {device}),
                          randn({16, 16}, {device})};
    const auto after = [&]<class Rule>(Rule*) {
      Inputs weights;
      for (const Tensor& x : start) weights.push_back(clone(x).set_requires_grad(x.size(0) != 16));
      Rule optimizer(weights);
      for (int i = 0; i < 2; ++i) step_along(optimizer, start);
      return weights;
    };
    const Inputs ours = after(static_cast<Muon*>(nullptr)),
                 expected = after(static_cast<AdamW*>(nullptr));
    for (int i = 0; i < 3; ++i) CHECK(values_of(ours[i]) == values_of(expected[i]));
    CHECK(values_of(ours[0]) != values_of(start[0]));
    CHECK_ERROR(Muon(ours, {.momentum = 1}), "Muon", "momentum");
  }
}

TEST_CASE("the command line trains with Muon, and halves weights") {
  const Shell user;
  const std::string train =
      "train flownet-toy --device cpu --crop 16 --batch 1 --width 16 --steps 4 ";
  user.succeeds(train + "--optimizer muon --out muon");
  user.succeeds(train + "--out adamw");
  CHECK(read_file(user.folder / "muon/model.safetensors") !=
        read_file(user.folder / "adamw/model.safetensors"));

  user.succeeds("convert muon/checkpoint.safetensors half.safetensors --bf16");
  const Tensor whole = load_model(user.folder / "muon", {}).model->parameters()[0];
  const Tensor half = load_model(user.folder / "half.safetensors", {}).model->parameters()[0];
  CHECK(values_of(half) == values_of(to(whole, DType::bf16)));
  user.fails("convert half.safetensors half.safetensors --bf16", "would replace an input");
}
