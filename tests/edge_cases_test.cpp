// Inputs that break other implementations of the vision ops.
#include "trial.h"

TEST_SUITE_BEGIN("edge_cases");

TEST_CASE("correlation with a kernel reads only inside the image") {
  for (const Device device : devices()) {
    const Tensor x = ones({1, 1, 3, 3}, {device});
    CHECK(values_of(correlation(x, x, {.kernel_size = 3})) == Values{1});
  }
}

TEST_CASE("correlation in bf16 sums in f32") {
  for (const Device device : devices()) {
    const Tensor x = full({1, 256, 3, 3}, 20, {device, DType::bf16});
    CHECK(values_of(slice(correlation(x, x, {1, 1, 1}), 1, 4, 5)) == Values(9, 400));
  }
}

TEST_CASE("sga's gradient includes the start of each path") {
  for (const Device device : devices()) {
    const Tensor x = from_values({1, 5, 2}, {1, 1, 3, 1, 1}, {device}).set_requires_grad();
    const Tensor guide = full({1, 1, 5, 1, 1}, 0.2, {device});
    Graph graph;
    const Tensor y = sga(x, guide, guide, guide, guide);
    graph.backward(sum(y));
    CHECK(relative_error(y, x) < 1e-6);
    CHECK(relative_error(x.grad(), ones(x.shape())) < 1e-6);
  }
}

TEST_CASE("sga takes any number of disparities") {
  for (const int64_t depth : {1, 33, 193, 600}) {
    const auto guide = [] { return random_guide({1, 8, 1, 2, 3}); };
    const Trial trial{FUNCTION(sga(in[0], in[1], in[2], in[3], in[4])),
                      {randn({1, 8, depth, 2, 3}), guide(), guide(), guide(), guide()}};
    CHECK(gradcheck(trial.function, trial.inputs, {.step = 1e-7, .max_elements = 4}).message == "");
    Tensor output_gradient;
    const Inputs expected = trial.placed({}, Precision::f64).run({}, output_gradient);
    for (const Device device : devices()) {
      const Inputs actual = trial.placed(device, Precision::f32).run({}, output_gradient);
      for (size_t i = 0; i < actual.size(); ++i)
        CHECK(relative_error(actual[i], expected[i]) < 1e-4);
    }
  }
}

TEST_CASE("deform_conv with zero offsets is a plain convolution, with options per axis") {
  for (const Device device : devices()) {
    const Tensor x = randn({2, 3, 7, 4}, {device});
    const Tensor weight = randn({4, 3, 5, 1}, {device});
    const Tensor y = deform_conv(x, zeros({2, 10, 4, 4}, {device}), weight, {},
                                 ones({2, 5, 4, 4}, {device}), {{2, 1}, {2, 0}});
    CHECK(relative_error(y, conv(x, weight, {}, {{2, 1}, {2, 0}})) < 1e-6);
  }
}

TEST_CASE("deform_conv with batch 67 and a workspace for 32 equals the samples one by one") {
  for (const Device device : devices()) {
    const Inputs inputs = {randn({67, 4, 5, 5}, {device}),
                           random_offsets({67, 18, 5, 5}, 1, device),
                           randn({2, 4, 3, 3}, {device})};
    const auto whole = FUNCTION(deform_conv(in[0], in[1], in[2], {}, {}, {.padding = 1}));
    const auto singly = [&](const Inputs& in) {
      Inputs samples;
      for (int64_t n = 0; n < 67; ++n)
        samples.push_back(whole({slice(in[0], 0, n, n + 1), slice(in[1], 0, n, n + 1), in[2]}));
      return concat(samples, 0);
    };
    constexpr int64_t kSampleBytes = int64_t{25} * 36 * 4;
    Tensor output_gradient;
    const Inputs expected = Trial{singly, inputs}.run({Precision::f32}, output_gradient);
    const Inputs actual =
        Trial{whole, inputs}.run({Precision::f32, false, 32 * kSampleBytes}, output_gradient);
    for (size_t i = 0; i < actual.size(); ++i) CHECK(relative_error(actual[i], expected[i]) < 1e-5);
  }
}

TEST_CASE("convolutions keep to the workspace") {
  for (const Device device : devices()) {
    const Tensor x = channels_last(randn({1, 8, 40, 40}, {device}));
    const Tensor offset = channels_last(zeros({1, 50, 40, 40}, {device}));
    const Tensor weight = randn({1, 8, 5, 5}, {device});
    const ModeScope scope({.precision = Precision::f32, .workspace_bytes = 50'000});
    reset_peak_memory(device);
    CHECK(relative_error(deform_conv(x, offset, weight, {}, {}, {.padding = 2}),
                         conv(x, weight, {}, {.padding = 2})) < 1e-5);
    CHECK(memory_stats(device).peak - memory_stats(device).in_use < 100'000);
  }
}

TEST_CASE("huge, infinite and NaN offsets stay inside the tensor and at their own pixel") {
  struct Sampler {
    TensorFunction function;
    double far_left, far_right;
    int across;
  };
  const Sampler samplers[] = {
      {FUNCTION(warp(in[0], in[1])), 1, 3, 0},
      {FUNCTION(warp(in[0], in[1], {WarpPadding::zeros})), 0, 0, 0},
      {FUNCTION(resample2d(in[0], in[1], {.sigma = 0.01})), 1, 3, 0},
      {FUNCTION(deform_conv(in[0], in[1], full({1, 4, 1, 1}, 0.25, in[0].options()))), 0, 0, 1}};
  for (const Device device : devices()) {
    for (const Sampler& sampler : samplers) {
      for (const double offset : Values{3e9, -3e9, INFINITY, -INFINITY, NAN}) {
        Values field(6);
        field[3 * sampler.across + 1] = offset;
        const Tensor x = expand(from_values({1, 2, 3}, {3}, {device}), {1, 4, 1, 3});
        Tensor output_gradient;
        const Inputs results =
            Trial{sampler.function, {x, from_values(field, {1, 2, 1, 3}, {device})}}.run(
                {Precision::f32}, output_gradient);
        const Values y = values_of(results[0]);
        CHECK(Values{y[0], y[2]} == Values{1, 3});
        CHECK((std::isnan(offset) ? std::isnan(y[1])
                                  : y[1] == (offset < 0 ? sampler.far_left : sampler.far_right)));
        CHECK(all(isfinite(results[1])));
        CHECK(all(isfinite(results[2])));
      }
    }
  }
}

TEST_CASE("resample2d with sigma 0 takes the nearest tap and has no gradient for the flow") {
  for (const Device device : devices()) {
    Tensor output_gradient;
    const Trial trial{FUNCTION(resample2d(in[0], in[1])),
                      {from_values({1, 2, 4}, {1, 1, 1, 3}, {device}),
                       from_values({0.7, 0.2, 0.1, 0, 0, 1e-30}, {1, 3, 1, 2}, {device})}};
    const Inputs results = trial.run({}, output_gradient);
    CHECK(values_of(results[0]) == Values{2, 2});
    CHECK(values_of(results[2]) == Values(6, 0));

    const Tensor spoilt =
        from_values({1.0, HUGE_VAL, 4.0, std::nan(""), 5.0}, {1, 1, 1, 5}, {device});
    const Tensor flow = full({1, 2, 1, 5}, 0.2, {device});
    for (const int64_t kernel : {2, 4, 6}) {
      for (const bool is_reference : {false, true}) {
        const ModeScope scope({.reference_kernels = is_reference});
        CHECK(known(resample2d(spoilt, flow, {kernel, 1, 0.0})) == known(spoilt));
      }
    }
  }
}

TEST_CASE("when only the weight needs a gradient it is right twice, and no other is made") {
  for (const Device device : devices()) {
    const Tensor x = channels_last(randn({2, 64, 24, 24}, {device}));
    const Tensor offset = channels_last(random_offsets({2, 2, 24, 24}, 1, device));
    const Tensor weight = randn({1, 64, 1, 1}, {device});
    const ModeScope scope({.precision = Precision::f32, .workspace_bytes = 20'000});
    for (const TensorFunction& function :
         {TensorFunction(FUNCTION(deform_conv(in[0], in[1], in[2]))),
          TensorFunction(FUNCTION(conv(in[0], in[2])))}) {
      Tensor output_gradient;
      const Tensor expected = Trial{function, {x, offset, weight}}.run(mode(), output_gradient)[3];
      const Tensor trained = detach(weight).set_requires_grad();
      for (int run = 0; run < 2; ++run) {
        trained.zero_grad();
        Graph graph;
        const Tensor y = function({x, offset, trained});
        reset_peak_memory(device);
        graph.backward(y, output_gradient);
        CHECK(memory_stats(device).peak - memory_stats(device).in_use < 2 * x.numel());
        CHECK(relative_error(trained.grad(), expected) < 1e-5);
      }
    }
  }
}

TEST_CASE("window_attention with huge equal scores in bf16 gives the mean of v") {
  for (const Device device : devices()) {
    const Tensor v = randn({1, 7, 7, 32}, {device, DType::bf16});
    const Tensor qkv = concat({full({1, 7, 7, 64}, 50, v.options()), v}, 3);
    Tensor output_gradient;
    const Inputs results = Trial{
        FUNCTION(window_attention(in[0], in[1], 1, {})),
        {qkv, zeros({169, 1},
                    {device})}}.run({}, output_gradient);
    CHECK(relative_error(results[0], expand(mean(to(v, DType::f32), {1, 2}, true), v.shape())) <
          1e-2);
    CHECK(all(isfinite(results[1])));
    CHECK(all(isfinite(results[2])));
  }
}

TEST_CASE("a batch of 0 gives empty results, and zero gradients for weights") {
  for (const Device device : devices()) {
    for (const Trial& trial : one_of_each_op(0, device)) {
      Tensor output_gradient;
      const Inputs results = trial.run({}, output_gradient);
      CHECK(results[0].size(0) == 0);
      for (const Tensor& result : results) CHECK(sum(abs(result)).item() == 0);
    }
  }
}

TEST_CASE("flow is rescaled with its pixels") {
  const Tensor flow = resize_flow(ones({1, 2, 4, 8}), {12, 16});
  CHECK(relative_error(flow, expand(from_values({2, 3}, {2, 1, 1}), {1, 2, 12, 16})) < 1e-6);
}

TEST_CASE("unknown truth gives a finite loss and no gradient") {
  for (const Device device : devices()) {
    const Tensor truth = from_values({3, NAN, 0, 4, 1, INFINITY}, {1, 2, 1, 3}, {device});
    Tensor one = ones({});
    const Inputs results =
        Trial{FUNCTION(endpoint_error(in[0], truth)), {zeros(truth.shape(), {device})}}.run({},
                                                                                            one);
    CHECK(results[0].item() == doctest::Approx(5));
    CHECK(relative_error(results[1], from_values({-0.6, 0, 0, -0.8, 0, 0}, truth.shape())) < 1e-6);
    const Trial nothing_known{
        FUNCTION(endpoint_error(in[0], truth * NAN) + smooth_l1_loss(in[0], truth * NAN)),
        {ones(truth.shape(), {device})}};
    for (const Tensor& result : nothing_known.run({}, one)) CHECK(sum(abs(result)).item() == 0);
  }
}

TEST_CASE("a masked row of cross_entropy sends no gradient, whatever it holds") {
  const Tensor mask = from_values({1, 0}, {2}, {.dtype = DType::u8});
  Tensor one = ones({});
  const Trial trial{FUNCTION(cross_entropy(in[0], mask, mask)),
                    {from_values({0, 0, -INFINITY, NAN}, {2, 2})}};
  CHECK(relative_error(trial.run({}, one)[1], from_values({0.5, -0.5, 0, 0}, {2, 2})) < 1e-6);
}

TEST_CASE("dropout keeps the mean, and stochastic depth drops whole samples") {
  for (const Device device : devices()) {
    const Tensor x = ones({400, 4, 25}, {device});
    CHECK(mean(equal(dropout(x, 0.3), 0)).item() == doctest::Approx(0.3).epsilon(0.01));
    CHECK(mean(dropout(x, 0.3)).item() == doctest::Approx(1).epsilon(0.01));
    CHECK(max(dropout(x, 1)).item() == 0);
    CHECK(values_of(dropout(x, 0.3, false)) == values_of(x));
    const Tensor thinned = stochastic_depth(channels_last(x), 0.5);
    CHECK(max(variance(thinned, {1, 2})).item() == 0);
    CHECK(mean(equal(thinned, 2)).item() == doctest::Approx(0.5).epsilon(0.06));
  }
}
