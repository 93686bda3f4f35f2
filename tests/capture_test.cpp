#include "trial.h"

TEST_SUITE_BEGIN("capture");

namespace {

struct Net : Module {
  ConvBlock block;
  Linear head;
  explicit Net(const Scope& scope)
      : Module(scope), block(scope / "block", 3, 8), head(scope / "head", 8, 6) {}
  Tensor loss(const Batch& batch) const {
    return cross_entropy(head(mean(dropout(block(batch.first), 0.3, true), {2, 3})), batch.truth);
  }
};

// Each step's loss, and then every weight and running statistic.
Values trained(Device device, bool is_captured, int steps) {
  manual_seed(1);
  const Net net(device);
  AdamW optimizer(net.parameters());
  const Generator scenes(0, device);
  const Batch batch = shape_images(scenes, {4, 12, 12});
  const std::function<Tensor()> step = [&] {
    optimizer.zero_grad();
    Graph graph;
    const Tensor loss = net.loss(batch);
    graph.backward(loss);
    optimizer.clip_grad_norm(1);
    optimizer.step();
    return detach(loss);
  };
  CapturedStep captured(device, step);
  std::vector<Tensor> results;
  for (int i = 0; i < steps; ++i) {
    const Batch fresh = shape_images(scenes, {4, 12, 12});
    batch.first.copy_from(fresh.first);
    batch.truth.copy_from(fresh.truth);
    optimizer.set_learning_rate(0.01 * (1 + i % 3));
    results.push_back(reshape(is_captured ? captured() : step(), {1}));
  }
  for (const NamedTensor& entry : net.named_tensors())
    results.push_back(reshape(entry.tensor, {-1}));
  return values_of(concat(results, 0));
}

}  // namespace

TEST_CASE("replay equals the eager run, from the first step on") {
  for (const Device device : devices()) {
    for (const Precision precision : {Precision::f32, Precision::bf16}) {
      const ModeScope scope({.precision = precision, .deterministic = true});
      for (const int steps : {1, 2, 3, 50}) {
        KernelLog log;
        CHECK(trained(device, true, steps) == trained(device, false, steps));
        CHECK(log.taken.contains("replay") == (device.is_cuda() && steps > 1));
      }
    }
  }
}

TEST_CASE("weights' gradients on their own branches are those of the eager run") {
  for (const Device gpu : gpus()) {
    for (const bool cudnn : {true, false}) {
      const ModeScope scope({.precision = Precision::tf32, .deterministic = true, .cudnn = cudnn});
      const Tensor image = randn({4, 32, 96, 128}, {gpu});
      const Inputs leaves = {(0.05 * randn({32, 32, 3, 3}, {gpu})).set_requires_grad(),
                             (0.1 * randn({128, 128}, {gpu})).set_requires_grad()};
      // Each weight is used directly and through other ops, so gradients meet in every order.
      const std::function<Tensor()> step = [&] {
        for (const Tensor& weight : leaves) weight.zero_grad();
        Graph graph;
        Tensor x = image;
        const Tensor halved = leaves[0] / 2;
        for (int i = 0; i < 4; ++i) {
          x = x + conv(x, i % 2 == 0 ? leaves[0] : halved, {}, {.padding = 1});
          x = tanh(linear(x, leaves[1])) * (1 + mean(leaves[0]) + mean(leaves[1]));
        }
        graph.backward(mean(square(x)));
        return concat({reshape(leaves[0].grad(), {-1}), reshape(leaves[1].grad(), {-1})}, 0);
      };
      CapturedStep captured(gpu, step);
      const Values eager = values_of(captured());
      KernelLog log;
      for (int replay = 0; replay < 10; ++replay) CHECK(values_of(captured()) == eager);
      CHECK(log.taken.contains("aside"));
    }
  }
}

TEST_CASE_TEMPLATE("a flow model, parts of which are on branches, replays as it runs", Flow,
                   FlowNetToy, FlowNetC) {
  for (const Device gpu : gpus()) {
    const ModeScope scope({.precision = Precision::bf16, .deterministic = true});
    const Flow net(gpu);
    const Batch batch = flow_scenes(Generator(0, gpu), {8, 128, 192});
    CapturedStep step(gpu, [&] {
      Inputs results = {reshape(net.predict(batch.first, batch.second), {-1})};
      for (const Tensor& weight : net.parameters()) weight.zero_grad();
      Graph graph;
      graph.backward(net.loss(batch));
      for (const Tensor& weight : net.parameters()) results.push_back(reshape(weight.grad(), {-1}));
      return concat(results, 0);
    });
    const Tensor eager = step();
    for (int replay = 0; replay < 10; ++replay) CHECK(all(equal(step(), eager)));
  }
}

TEST_CASE("ganet-11, whose guides are made on branches, predicts the same when replayed") {
  for (const Device gpu : gpus()) {
    const ModeScope scope({.precision = Precision::tf32, .deterministic = true});
    const GaNet11 net(gpu, {.max_disparity = 24});
    const Tensor left = rand({1, 3, 96, 144}, {gpu}), right = rand({1, 3, 96, 144}, {gpu});
    CapturedStep step(gpu, [&] { return net.predict(left, right); });
    const Tensor eager = step();
    for (int replay = 0; replay < 10; ++replay) CHECK(all(equal(step(), eager)));
  }
}

TEST_CASE("random graphs with shared weights and branches replay as they run") {
  for (const Device device : devices()) {
    for (int seed = 0; seed < (device.is_cuda() ? 60 : 6); ++seed) {
      INFO("seed ", seed);
      const ModeScope scope(
          {.precision = seed % 2 == 0 ? Precision::bf16 : Precision::tf32, .deterministic = true});
      const auto trained = [&](bool captured) {
        manual_seed(seed);
        const int64_t channels = std::array{3, 8, 12}[seed % 3];
        const Tensor x = randn({2, channels, 12, 12}, {device});
        const Inputs weights = {randn({channels, channels, 3, 3}, {device}) / 9,
                                randn({channels, channels, 1, 1}, {device}) / 3,
                                randn({channels}, {device}), randn({12, 12}, {device}) / 3,
                                randn({12}, {device})};
        for (const Tensor& weight : weights) weight.set_requires_grad();
        const auto layer = [&](int64_t kind, const Tensor& a, const Tensor& b) {
          const std::function<Tensor()> kinds[] = {
              [&] {
                return conv(a, weights[0], weights[2],
                            {.padding = 1, .activation = Activation::relu()});
              },
              [&] { return conv_transpose(a, weights[0], {}, {.padding = 1}); },
              [&] { return conv(a, weights[1]) + b; },
              [&] { return fused_linear(a, weights[3], weights[4], {.residual = b}); },
              [&] { return layer_norm(a, weights[4], weights[4]); },
              [&] { return instance_norm(a, weights[2], weights[2]); },
              [&] { return dropout(tanh(a), 0.2) * b; },
              [&] { return warp(a, slice(b, 1, 0, 2)); }};
          return kinds[kind]();
        };
        Sgd optimizer(weights);
        const auto step = [&] {
          RandomStream draw(20261230, seed);
          optimizer.zero_grad();
          Graph graph;
          Inputs values = {x};
          const auto grow = [&] {
            const Tensor a = values[draw.below(std::ssize(values))],
                         b = values[draw.below(std::ssize(values))];
            values.push_back(layer(draw.below(8), a, b));
          };
          for (int op = 0; op < 10; ++op) draw.below(3) == 0 ? side_by_side(grow) : grow();
          Tensor loss = mean(square(weights[1]));
          for (const Tensor& value : values) loss = loss + mean(square(tanh(value)));
          graph.backward(loss);
          optimizer.step();
          return detach(loss);
        };
        CapturedStep replayed(device, step);
        Values seen;
        for (int call = 0; call < 4; ++call)
          seen.push_back((captured ? replayed() : step()).item());
        for (const Tensor& weight : weights)
          for (const double value : values_of(weight)) seen.push_back(value);
        return seen;
      };
      CHECK((trained(true) == trained(false)));
    }
  }
}

TEST_CASE("a capture that throws in backward leaves the device able to capture") {
  for (const Device device : devices()) {
    const Tensor x = leaf({1, 2}, device);
    const Tensor weight = ones({2, 2}, {device}).set_requires_grad();
    bool reads = true;
    CapturedStep step(device, [&] {
      weight.zero_grad();
      Graph graph;
      const Tensor nosy = record("nosy", {x}, x, [&](const Tensor& dy, Gradients&) {
        if (reads) sum(dy).item();
      });
      graph.backward(sum(linear(nosy, weight)));
      return weight.grad();
    });
    step();
    CHECK_ERROR(step(), "cannot read a value");
    reads = false;
    CHECK(values_of(step()) == Values{1, 2, 1, 2});
  }
}

TEST_CASE("a step that a replay could not repeat is refused, and the device goes on") {
  for (const Device device : devices()) {
    Tensor x = leaf({1, 2}, device);
    Sgd optimizer({x});
    const auto twice = [&](const std::function<Tensor()>& function) {
      CapturedStep step(device, function);
      step();
      step();
    };
    CHECK_ERROR(twice([&] { return x * sum(x).item(); }), "cannot read a value");
    CHECK_ERROR(twice([&] {
                  return x * from_values({1, 2}, {2}, {device});
                }),
                "values from the host");
    CHECK_ERROR(twice([&] { return (optimizer.set_learning_rate(1), x); }), "between steps");

    Tensor input = ones({2}, {device});
    CapturedStep step(device, [&] { return x * input; });
    step();
    const Tensor earlier = step();
    input.fill(3);
    CHECK(values_of(step()) == Values{3, 6});
    CHECK(values_of(earlier) == Values{1, 2});
    {
      const ModeScope other({Precision::bf16});
      CHECK_ERROR(step(), "mode has changed");
    }
    input = zeros({2}, {device});
    CHECK_ERROR(step(), "replaced", "copy_from");
  }
}

// Capturing throws at any read of a value, so a captured step cannot wait for the device either.
TEST_CASE("every toy model trains as a captured step, which then allocates nothing") {
  for (const Device device : devices()) {
    for (const std::string name : {"flownet-toy", "ganet-toy", "swin-toy"}) {
      const ModeScope scope({fastest_precision(device)});
      const auto model = make_model(name, device);
      const Generator scenes(0, device);
      std::vector<int64_t> allocations;
      train(*model,
            {.loss =
                 [&] {
                   return model->loss(synthetic_batch(model->info().task, scenes, {2, 32, 32}));
                 },
             .prepare =
                 [&](int64_t) { allocations.push_back(memory_stats(device).system_allocations); }},
            {.steps = 12, .checkpoints = 12, .capture = true});
      if (!memory_options().exact) CHECK_MESSAGE(allocations[11] == allocations[4], name);
      CHECK(allocations.size() == 12);
    }
  }
}
