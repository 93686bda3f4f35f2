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

Tensor rebinding(const Inputs& in) {
  Tensor x = in[0];
  x += in[1];
  x *= in[0];
  x -= 1;
  return x /= 4;
}

Tensor reversed_pieces(const Inputs& in) {
  const Inputs pieces = split(in[0], {1, 0, 4}, 3);
  return concat({pieces.rbegin(), pieces.rend()}, 3);
}

Tensor through_tokens(const Inputs& in) {
  const Tensor tokens = cumsum(transpose(reshape(in[0], {2, 3, -1}), 1, 2), 1);
  return permute(reshape(transpose(tokens, 1, 2), in[0].shape()) * in[0], {0, 2, 3, 1});
}

Tensor both(const TopK& top) { return top.values + top.indices; }

std::map<std::string, TensorFunction> with_grid_samples(std::map<std::string, TensorFunction> all) {
  const char* const modes[] = {"nearest", "bilinear", "bicubic"};
  const char* const paddings[] = {"border", "zeros", "reflection"};
  for (const int axes : {2, 3}) {
    for (int i = 0; i < (5 - axes) * 6; ++i) {
      const GridSampleOptions options{Interpolation(i / 6), WarpPadding(i / 2 % 3), i % 2 == 1};
      all[text("grid_sample_", axes, "d_", modes[i / 6], "_", paddings[i / 2 % 3], "_", i % 2)] =
          FUNCTION(grid_sample(in[0], in[1], options));
    }
  }
  return all;
}

const std::map<std::string, TensorFunction>& calls() {
  static const std::map<std::string, TensorFunction> table = with_grid_samples(
      {UNARY(abs),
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
       CALL("cross_entropy_masked", cross_entropy(in[0], in[1], in[2], 0.1)),
       CALL("atan2", atan2(in[0], in[1])),
       {"rebinding", rebinding},
       {"split_sizes", reversed_pieces},
       CALL("gather", gather(in[0], 1, in[1])),
       CALL("topk", both(topk(in[0], 3, 3))),
       CALL("topk_smallest", both(topk(in[0], 11, 1, false))),
       CALL("logsumexp", logsumexp(in[0], {1, -1})),
       CALL("sort", both(sort(in[0], 1)) + 2 * both(sort(in[0], -1, true))),
       CALL("index_add", index_add(in[0], 2, in[1], in[2])),
       CALL("resize_bicubic", resize(in[0], {11, 3}, {Interpolation::cubic})),
       CALL("resize_bicubic_corners", resize(in[0], {2, 13}, {Interpolation::cubic, true})),
       CALL("resize_bicubic_tiny", resize(in[0], {3, 7}, {Interpolation::cubic})),
       {"tokens", through_tokens},
       CALL("group_norm_residual",
            group_norm(in[0], 2, in[1], in[2],
                       {.activation = Activation::silu(), .residual = in[3]})),
       CALL("cumsum", cumsum(in[0], 1) + cumsum(in[0], -1)),
       CALL("roll", roll(in[0], {1, -7}, {2, -1})),
       CALL("unfold", unfold(in[0], {2, 3}, {{1, 2}, {1, 0}, {2, 1}})),
       CALL("pixel_shuffle", pixel_shuffle(in[0], 2)),
       CALL("pad_to_multiple", pad_to_multiple(in[0], 3)),
       CALL("adaptive_avg_pool", adaptive_avg_pool(in[0], {2, 3})),
       CALL("adaptive_avg_pool3d", adaptive_avg_pool(in[0], {3, 1, 5})),
       CALL("meshgrid", stack(meshgrid(in))),
       CALL("linspace_eye",
            in[0] * linspace(-1, 0.3, 5, in[0].options()) + eye(5, in[0].options())),
       CALL("group_norm", group_norm(in[0], 4, in[1], in[2])),
       CALL("group_norm_vectors", group_norm(in[0], 1, {}, {}, {.eps = 0.1})),
       CALL("instance_norm",
            instance_norm(in[0], in[1], in[2], {.activation = Activation::relu()})),
       CALL("grid_sample", grid_sample(in[0], in[1])),
       CALL("grid_sample_border",
            grid_sample(in[0], in[1], {Interpolation::linear, WarpPadding::border, true})),
       CALL("grid_sample_nearest", grid_sample(in[0], in[1], {Interpolation::nearest})),
       CALL("binary_cross_entropy", binary_cross_entropy(in[0], in[1], in[2])),
       CALL("binary_cross_entropy_logits", binary_cross_entropy_with_logits(in[0], in[1])),
       CALL("attention", attention(in[0], in[1], in[2], {in[3]})),
       CALL("attention_causal", attention(in[0], in[1], in[2], {.causal = true, .scale = 0.25})),
       CALL("attention_masked", attention(in[0], in[1], in[2], {in[3]})),
       CALL("pyramid", CorrelationPyramid(in[0], in[1], {2, 1})(in[2])),
       CALL("pyramid_unstored", CorrelationPyramid(in[0], in[1], {2, 1, false, 0})(in[2])),
       CALL("row_pyramid", CorrelationPyramid(in[0], in[1], {2, 2, true})(in[2])),
       CALL("row_pyramid_unstored", CorrelationPyramid(in[0], in[1], {2, 2, true, 0})(in[2])),
       CALL("deformable_attention", deformable_attention(in[0], {{3, 4}, {2, 1}}, in[1], in[2])),
       CALL("deform_aggregate",
            deform_aggregate(in[0], in[1], in[2], {3, {2, 1}, {1, 2}, {1, 2}, 2, 0.5, true})),
       CALL("forward_warp", forward_warp(in[0], in[1])),
       CALL("splat_average", softmax_splat(in[0], in[1], {}, SplatMode::average)),
       CALL("splat_linear", softmax_splat(in[0], in[1], in[2], SplatMode::linear)),
       CALL("splat_softmax", softmax_splat(in[0], in[1], in[2])),
       CALL("neighbourhood_attention",
            neighbourhood_attention(in[0], in[1], in[2], {{3, 2}, {1, 2}, in[3]}))});
  return table;
}

const std::map<std::string, Tensor>& fixtures() {
  static const TensorFile file = load_safetensors("tests/reference/everyday.safetensors");
  return file.tensors;
}

Inputs numbered(const std::string& prefix) {
  Inputs tensors;
  while (fixtures().contains(text(prefix, tensors.size())))
    tensors.push_back(fixtures().at(text(prefix, tensors.size())));
  return tensors;
}

void check_against_fixture(const std::string& name, const Trial& trial, Precision precision) {
  Tensor output_gradient = fixtures().at(name + "/grad_out");
  const Inputs expected = numbered(name + "/result.");
  const Inputs actual = trial.run({precision}, output_gradient);
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    INFO(name, " on ", trial.inputs[0].device(), " in ", text(precision), ", result ", i);
    CHECK(relative_error(actual[i], expected[i]) <= cli::op_tolerance(precision));
  }
}

}  // namespace

TEST_CASE("every fixture has a call") {
  for (const auto& entry : fixtures()) {
    const std::string name = entry.first.substr(0, entry.first.find('/'));
    CHECK_MESSAGE((calls().contains(name) || name == "optimizer" || name == "roi_align"), name);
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

TEST_CASE("topk orders ties by position and NaN first, at every length and k") {
  for (const Device device : devices()) {
    for (int64_t length = 1; length < 20; ++length) {
      const Tensor draws = round(randn({length}, {device}) * 2);
      const Values x = values_of(where(equal(draws, 1), NAN, draws));
      Values order = values_of(arange(length));
      const auto key = [&](double i) { return std::isnan(x[size_t(i)]) ? 99 : x[size_t(i)]; };
      std::stable_sort(order.begin(), order.end(),
                       [&](double a, double b) { return key(a) > key(b); });
      for (int64_t k = 0; k <= length; ++k) {
        CHECK(values_of(topk(from_values(x, {length}, {device}), k, 0).indices) ==
              Values(order.begin(), order.begin() + k));
      }
    }
  }
}

TEST_CASE("integers, empty tensors and unknown truth") {
  for (const Device device : devices()) {
    const Tensor counts = cumsum(full({3}, 200, {device, DType::u8}), 0);
    CHECK(counts.dtype() == DType::i64);
    CHECK(values_of(counts) == Values{200, 400, 600});
    CHECK(values_of(linspace(2, 7, 1, {device})) == Values{2});
    CHECK(values_of(pixel_grid(1, 2, {device})) == Values{0, 1, 0, 0});
    const Tensor none = zeros({0, 4, 2, 2}, {device});
    for (const Tensor& y : {cumsum(none, 0), roll(none, 1, 0), instance_norm(none),
                            pixel_shuffle(none, 2), topk(none, 1, 1).values, unfold(none, 2),
                            adaptive_avg_pool(none, 3), gather(none, 1, to(none, DType::i64))})
      CHECK(y.numel() == 0);

    const Tensor logits = leaf({0, 5}, device);
    Graph graph;
    const Tensor loss =
        binary_cross_entropy_with_logits(logits, from_values({1, NAN}, {2}, {device}));
    graph.backward(loss);
    CHECK(loss.item() == doctest::Approx(std::log(2)));
    CHECK(values_of(logits.grad()) == Values{-0.5, 0});
    CHECK(binary_cross_entropy(zeros({1}, {device}), ones({1}, {device})).item() == 100);
  }
}

TEST_CASE("integer powers are exact") {
  for (const Device device : devices()) {
    const auto whole = [&](const std::vector<int64_t>& values) {
      return from_values(values, {std::ssize(values)}, {device, DType::i64});
    };
    CHECK(pow(whole({3, -7, 3037000499, 0, 2, -1, -1, 1}), whole({39, 21, 2, 0, -1, -3, -2, -9}))
              .to_vector<int64_t>() == std::vector<int64_t>{4052555153018976267,
                                                            -558545864083284007,
                                                            9223372030926249001, 1, 0, -1, 1, 1});
    CHECK(pow(whole({(1LL << 53) + 1}), 1).to_vector<int64_t>()[0] == (1LL << 53) + 1);
    CHECK(pow(to(whole({5}), DType::i32), 3).dtype() == DType::i32);
    CHECK(pow(whole({4}), 0.5).item() == 2);
  }
}

TEST_CASE("logsumexp and index_add at their edges") {
  for (const Device device : devices()) {
    const Tensor x =
        from_values({-INFINITY, -INFINITY, INFINITY, 0, -INFINITY, 1e30}, {3, 2}, {device});
    CHECK(logsumexp(x, 1).to_vector() == std::vector<float>{-INFINITY, INFINITY, 1e30F});
    CHECK(logsumexp(zeros({0}, {device})).item() == -INFINITY);
    CHECK(logsumexp(zeros({3}, {device, DType::i32})).item() == doctest::Approx(std::log(3)));
    const Tensor sums = ones({2}, {device, DType::bf16}),
                 places = zeros({1023}, {device, DType::i32});
    CHECK(values_of(index_add(sums, 0, places, ones({1023}, sums.options()))) == Values{1024, 1});
    CHECK(values_of(index_add(sums, 0, slice(places, 0, 0, 0), ones({0}, {device}))) ==
          Values{1, 1});
    CHECK_ERROR(values_of(index_add(sums, 0, places + 2, ones({1023}, {device}))), "index_add",
                "2");
    CHECK_ERROR(index_add(sums, 0, places, sums), "index_add", "source", "[1023]");
    CHECK_ERROR(index_add(places, 0, places, places), "index_add", "i32");
    CHECK_ERROR(sort(sums, 1), "sort", "axis");
  }
}

TEST_CASE("a resize spreads NaN and infinity no further than their weights, either way") {
  for (const Device device : devices()) {
    for (const double bad : {double{NAN}, double{INFINITY}}) {
      const auto line = [&](const Values& values) {
        return from_values(values, {1, 1, std::ssize(values)}, {device});
      };
      const auto gradient = [&](int64_t size, const ResizeOptions& options, const Values& dy) {
        const Tensor x = zeros({1, 1, size}, {device}).set_requires_grad();
        Graph graph;
        graph.backward(resize(x, std::ssize(dy), options), line(dy));
        return known(x.grad());
      };
      CHECK(gradient(3, {Interpolation::nearest}, {1, 2, 3, bad, 5, 6}) == Values{3, -1, 11});
      CHECK(gradient(5, {Interpolation::nearest}, {bad, 2}) == Values{-1, 0, 2, 0, 0});
      for (const Interpolation kind : {Interpolation::linear, Interpolation::cubic}) {
        CHECK(gradient(5, {kind, true}, {1, bad, 3}) == Values{1, 0, -1, 0, 3});
        CHECK(known(resize(line({1, bad, 3, bad, 5}), 3, {kind, true})) == Values{1, 3, 5});
      }
    }
  }
}

TEST_CASE("tanh keeps its relative precision from tiny to huge inputs") {
  const Tensor x = exp(linspace(-30, 5, 4000)) * -1;
  CHECK(max(abs(tanh(x) / tanh(to(x, DType::f64)) - 1)).item() < 4e-7);
  CHECK(known(tanh(from_values({NAN, INFINITY, -INFINITY, 0}, {4})) + 1) == Values{-1, 2, 0, 1});
}

TEST_CASE("optimisers follow PyTorch's through a changing learning rate") {
  for (const Device device : devices()) {
    for (const Precision precision : {Precision::f64, Precision::f32}) {
      for (const std::string name : {"sgd", "nesterov", "adamw", "groups"}) {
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
        if (name == "groups") {
          optimizer->set_group({parts[0]}, {.weight_decay = 0.5});
          optimizer->set_group({parts[1]}, {.lr_scale = 0.25});
        }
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
