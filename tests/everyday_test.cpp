// The everyday ops against values from PyTorch; reference/make_everyday.py has the same calls.
#include "trial.h"

TEST_SUITE_BEGIN("everyday");

namespace {

#define CALL(name, expression)                                  \
  {                                                             \
    name, [](const Inputs& in) -> Tensor { return expression; } \
  }
#define UNARY(name) CALL(#name, name(in[0]))

Tensor running_statistics(const Inputs& in) {
  const Tensor mean = clone(detach(in[1]));
  const Tensor variance = clone(detach(in[2]));
  batch_norm(in[0], {}, {}, mean, variance);
  return concat({mean, variance}, 0);
}

const std::map<std::string, TensorFunction>& calls() {
  static const std::map<std::string, TensorFunction> table = {
      UNARY(abs),
      UNARY(square),
      UNARY(exp),
      UNARY(sin),
      UNARY(cos),
      UNARY(relu),
      UNARY(sigmoid),
      UNARY(tanh),
      UNARY(gelu),
      UNARY(silu),
      UNARY(softplus),
      UNARY(floor),
      UNARY(round),
      UNARY(sign),
      UNARY(sqrt),
      UNARY(log),
      UNARY(soft_argmin),
      CALL("leaky_relu", leaky_relu(in[0], 0.1)),
      CALL("clamp", clamp(in[0], -0.5, 1)),
      CALL("add", in[0] + in[1]),
      CALL("subtract", in[0] - in[1]),
      CALL("multiply", in[0] * in[1]),
      CALL("divide", in[0] / in[1]),
      CALL("scalars", (2 - in[0]) * 3 / 4 + 1 / (in[0] + 1) + (-in[0])),
      CALL("pow", pow(in[0], in[1]) + pow(in[0], 3) + pow(2, in[1])),
      CALL("extremes", maximum(in[0], in[1]) + 2 * minimum(in[0], in[1])),
      CALL("where", where(in[0] > in[1], in[0], 2 * in[1]) + where(in[0] <= 0, 1, in[1])),
      CALL("sum", sum(in[0], {0, 2})),
      CALL("sum_all", sum(in[0])),
      CALL("mean", mean(in[0], {1, -1}, true)),
      CALL("variance", variance(in[0], {2, 3})),
      CALL("norm", norm(in[0], 1)),
      CALL("max", max(in[0], {1, 3})),
      CALL("min", min(in[0], 2, true)),
      CALL("argmax", to(argmax(in[0], 1) + 10 * argmin(in[0], 1), in[0].dtype())),
      CALL("reshape", reshape(in[0], {6, -1, 2})),
      CALL("reshape_pixels", reshape(in[0], {2, 3, 10, 2})),
      CALL("permute", permute(in[0], {2, 3, 0, 1})),
      CALL("transpose", transpose(in[0], 1, -1)),
      CALL("expand", expand(in[0], {2, 3, 4, 5})),
      CALL("flip", flip(in[0], {1, 3})),
      CALL("slice", slice(slice(in[0], 1, 1), 3, -4, 9, 2)),
      CALL("split", split(in[0], 2, 2)[1]),
      CALL("concat", concat({in[0], in[1], in[0]}, 1)),
      CALL("stack", stack(in, 1)),
      CALL("take", take(in[0], 2, in[1])),
      CALL("pad", pad(in[0], {1, 2, 0, 1}, {.value = 7})),
      CALL("pad_replicate", pad(in[0], {1, 2, 3, 0}, {PadMode::replicate})),
      CALL("pad_reflect", pad(in[0], {1, 2, 3, 0}, {PadMode::reflect})),
      CALL("matmul", matmul(in[0], in[1])),
      CALL("matmul_batched", matmul(in[0], in[1])),
      CALL("matmul_transposed", matmul(in[0], in[1], {.transpose_b = true})),
      CALL("matmul_vectors", matmul(matmul(in[0], in[1]), in[2])),
      CALL("linear", linear(in[0], in[1], in[2])),
      CALL("softmax", softmax(in[0], 1)),
      CALL("log_softmax", log_softmax(in[0], -1)),
      CALL("l1_normalize", l1_normalize(in[0], 2)),
      CALL("l2_normalize", l2_normalize(in[0], 1)),
      CALL("conv1d", conv(in[0], in[1], {}, {.stride = 2, .padding = 1})),
      CALL("conv2d", conv(in[0], in[1], in[2], {.padding = 1})),
      CALL("conv2d_pointwise", conv(in[0], in[1], in[2])),
      CALL("conv2d_grouped", conv(in[0], in[1], in[2], {{2, 3}, {1, 2}, {2, 1}, 2})),
      CALL("conv3d", conv(in[0], in[1], in[2], {{2, 1, 2}, 1})),
      CALL("conv_transpose2d", conv_transpose(in[0], in[1], in[2], {2, 1})),
      CALL("conv_transpose2d_grouped",
           conv_transpose(in[0], in[1], in[2], {{3, 2}, {1, 0}, {2, 1}, {1, 2}, 2})),
      CALL("conv_transpose3d", conv_transpose(in[0], in[1], {}, {2, 1})),
      CALL("max_pool", max_pool(in[0], 3, {2, 1})),
      CALL("max_pool3d", max_pool(in[0], 2)),
      CALL("avg_pool", avg_pool(in[0], {2, 3}, {1, 1})),
      CALL("avg_pool_inside", avg_pool(in[0], 3, {2, 1, false})),
      CALL("resize_nearest", resize(in[0], {7, 3}, {Interpolation::nearest})),
      CALL("resize_bilinear", resize(in[0], {9, 2})),
      CALL("resize_corners", resize(in[0], {1, 8}, {.align_corners = true})),
      CALL("resize_trilinear", resize(in[0], {7, 6, 3})),
      CALL("batch_norm", batch_norm(in[0], in[1], in[2], {}, {})),
      CALL("batch_norm_eval",
           batch_norm(in[0], in[1], in[2], detach(in[3]), detach(in[4]), {.training = false})),
      {"batch_norm_running", running_statistics},
      CALL("layer_norm", layer_norm(in[0], in[1], in[2])),
      CALL("l1_loss", l1_loss(in[0], in[1], in[2])),
      CALL("mse_loss", mse_loss(in[0], in[1])),
      CALL("smooth_l1_loss", smooth_l1_loss(in[0], in[1], in[2], 0.7)),
      CALL("endpoint_error", endpoint_error(in[0], in[1], in[2])),
      CALL("cross_entropy", cross_entropy(in[0], in[1])),
      CALL("cross_entropy_masked", cross_entropy(in[0], in[1], in[2], 0.1))};
  return table;
}

const std::map<std::string, Tensor>& fixtures() {
  static const TensorFile file = load_safetensors("tests/reference/everyday.safetensors");
  return file.tensors;
}

Inputs numbered(const std::string& prefix) {
  Inputs tensors;
  while (fixtures().contains(detail::text(prefix, tensors.size())))
    tensors.push_back(fixtures().at(detail::text(prefix, tensors.size())));
  return tensors;
}

void check_against_fixture(const std::string& name, const Trial& trial, Precision precision) {
  Tensor output_gradient = fixtures().at(name + "/grad_out");
  const Inputs expected = numbered(name + "/result.");
  const Inputs actual = trial.run({precision}, output_gradient);
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    INFO(name, " on ", trial.inputs[0].device(), " in ", detail::text(precision), ", result ", i);
    CHECK(relative_error(actual[i], expected[i]) <= cli::op_tolerance(precision));
  }
}

}  // namespace

TEST_CASE("every fixture has a call") {
  for (const auto& entry : fixtures()) {
    const std::string name = entry.first.substr(0, entry.first.find('/'));
    CHECK_MESSAGE((calls().contains(name) || name == "optimizer"), name);
  }
}

TEST_CASE("values and gradients match PyTorch in each precision and mix of layouts") {
  for (const auto& [name, function] : calls()) {
    for (const int interleaved : {0, 1, 2, -1}) {
      Trial trial{function, numbered(name + "/in.")};
      for (size_t i = 0; i < trial.inputs.size(); ++i) {
        if ((interleaved >> i & 1) != 0) trial.inputs[i] = channels_last(trial.inputs[i]);
      }
      for (const Device device : devices()) {
        for (const Precision precision :
             {Precision::f64, Precision::f32, Precision::tf32, Precision::bf16}) {
          check_against_fixture(name, trial.placed(device, precision), precision);
        }
      }
    }
  }
}

TEST_CASE("gradients pass gradcheck") {
  // These two read inputs through which they send no gradient, on purpose.
  const std::set<std::string> detaching = {"batch_norm_eval", "batch_norm_running"};
  for (const auto& entry : calls()) {
    if (detaching.contains(entry.first)) continue;
    Inputs inputs = numbered(entry.first + "/in.");
    // The fixtures' coarse values have ties, where there is no derivative.
    for (Tensor& x : inputs) x = is_float(x.dtype()) ? x + 0.01 * rand(x.shape()) : x;
    const GradcheckResult result = gradcheck(entry.second, inputs, {.max_elements = 16});
    CHECK_MESSAGE(result.passed, entry.first, ": ", result.message);
  }
}

TEST_CASE("optimisers follow PyTorch's through a changing learning rate") {
  for (const Device device : devices()) {
    for (const Precision precision : {Precision::f64, Precision::f32}) {
      for (const std::string name : {"sgd", "nesterov", "adamw"}) {
        const auto fixture = [&](const std::string& key) {
          return to(fixtures().at("optimizer/" + key), {device, parameter_dtype(precision)});
        };
        const Inputs parts = {slice(fixture("start"), 0, 0, 100).set_requires_grad(),
                              slice(fixture("start"), 0, 100).set_requires_grad()};
        std::unique_ptr<Optimizer> optimizer = std::make_unique<AdamW>(parts);
        if (name == "sgd")
          optimizer = std::make_unique<Sgd>(parts, SgdOptions{.weight_decay = 0.01});
        if (name == "nesterov")
          optimizer = std::make_unique<Sgd>(parts, SgdOptions{.momentum = 0.8, .nesterov = true});
        for (int step = 0; step < 5; ++step) {
          optimizer->set_learning_rate(0.1 / (step + 1));
          Graph graph;
          const Tensor loss = sum(square(concat(parts, 0) - fixture("target")));
          optimizer->zero_grad();
          graph.backward(loss);
          optimizer->step();
        }
        CHECK_MESSAGE(
            relative_error(concat(parts, 0), fixture(name)) <= cli::op_tolerance(precision), name);
      }
    }
  }
}
