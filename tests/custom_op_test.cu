// Users' functors, in a file that vistape_add_ops compiles for both devices.
#include "trial.h"

TEST_SUITE_BEGIN("custom_op");

namespace {

struct Blend {
  template <class T>
  VT_HD T operator()(T a, T b) const {
    return 2 * a + b;
  }
};

// Plain numbers and dual ones take the same functions.
struct Shared {
  VT_HD auto operator()(auto a, auto b) const {
    return vt::sigmoid(a) + vt::tanh(b) * vt::gelu(a) + vt::clamp(b, 0, 1) + vt::maximum(a, b) +
           vt::pow(vt::abs(a), 2);
  }
};

// Assumes planar memory, and never asks about layout.
struct FirstTwo {
  const float* x;
  float* y;
  VT_HD void operator()(int64_t i) const { y[i] = x[i]; }
};

struct RowTotals {
  const float* x;
  float* totals;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    float total = 0;
    for (const int64_t column : lanes) total += x[row * lanes.last + column];
    total = lanes.sum(total);
    if (lanes.leads()) totals[row] = total;
  }
};

struct Histogram {
  const float* x;
  VT_HD void operator()(int64_t row, Lanes lanes, Scatter<float> bins) const {
    for (const int64_t column : lanes)
      bins.add(row / 50 * 3 + column % 3, x[row * lanes.last + column]);
  }
};

struct Everything {
  double bias;
  template <class T>
  VT_HD T operator()(T a, T b, T c) const {
    T y = exp(-a * a) / (2 + sin(b)) + sqrt(square(c) + bias) - tanh(a) * sigmoid(b);
    y += atan(a) + erf(b) + expm1(cos(c)) + log1p(abs(b)) + pow(2, a) + atan2(b, 1.5);
    y *= c > 0 ? clamp(c, 0.25, 9) : minimum(c, -0.25);
    return y - relu(b) + floor(a * 0);
  }
};

struct RootTimes {
  VT_HD auto operator()(auto a, auto b) const { return sqrt(a) * b; }
};

struct Lion {
  static constexpr int kMoments = 1;
  VT_HD void operator()(auto& e) const {
    const auto blend = 0.9F * e.moments[0] + 0.1F * e.gradient;
    e.value -= e.lr * ((blend > 0) - (blend < 0) + e.weight_decay * e.value);
    e.moments[0] += 0.01F * (e.gradient - e.moments[0]);
  }
};

struct Adam {
  static constexpr int kMoments = 2;
  VT_HD void operator()(auto& e) const {
    auto& [mean, squares] = e.moments;
    mean += 0.1 * (e.gradient - mean);
    squares += 0.001 * (e.gradient * e.gradient - squares);
    const auto spread = std::sqrt(squares / (1 - std::pow(0.999, double(e.step)))) + 1e-8;
    e.value -=
        e.lr * (mean / (1 - std::pow(0.9, double(e.step))) / spread + e.weight_decay * e.value);
  }
};

}  // namespace

TEST_CASE("a functor's functions serve both map and pointwise") {
  for (const Device device : devices()) {
    const Tensor a = randn({40}, {device}), b = randn({40}, {device});
    CHECK(relative_error(map(Shared{}, a, b), pointwise("shared", Shared{}, a, b)) < 1e-6);
  }
}

TEST_CASE("a gradient that map drops is an error, unless the program meant it") {
  const Tensor x = leaf({1, 2}), one = ones({2});
  const std::vector<TensorFunction> dropping = {
      FUNCTION(map(Blend{}, in[0], one) + in[0]), FUNCTION(map(Blend{}, one, square(in[0]))),
      FUNCTION(in[0] * exp(map(Blend{}, map(Blend{}, in[0], one), one)))};
  for (const TensorFunction& function : dropping) {
    const auto train = [&](const TensorFunction& forward) {
      Graph graph;
      graph.backward(sum(forward({x})));
    };
    CHECK_ERROR(train(function), "pointwise", "record", "detach");
    CHECK_ERROR(train(FUNCTION(recomputed(function, in))), "pointwise");
    CHECK_ERROR(vjp(function, {x}).backward(one), "pointwise");
  }
  x.zero_grad();
  const Tensor earlier = [&] {
    const Graph other;
    return map(Blend{}, x, one);
  }();
  Graph graph;
  const Tensor mine = record("mine", {x}, map(Blend{}, x, one) - 1,
                             [](const Tensor& dy, Gradients& grads) { grads.add(0, 2 * dy); });
  const Tensor constants = map(Blend{}, detach(x), one) + detach(map(Blend{}, x, one)) + earlier;
  graph.backward(sum(mine + constants + x * (map(Blend{}, x, one) > 0)));
  CHECK(values_of(x.grad()) == Values{3, 3});
}

TEST_CASE("pointwise gives gradients in every float type, with and without broadcasting") {
  const TensorFunction function = FUNCTION(pointwise("all", Everything{0.5}, in[0], in[1], in[2]));
  for (const Shape& other : {Shape{2, 3, 7}, Shape{3, 1}, Shape{}}) {
    const Trial trial{function,
                      {channels_last(random_offsets({2, 3, 7}, 0.5)), random_offsets(other, 0.5),
                       random_offsets({2, 3, 7}, 0.5)}};
    CHECK(gradcheck(function, trial.inputs).passed);
    Tensor output_gradient;
    const Inputs expected = trial.placed({}, Precision::f64).run({}, output_gradient);
    for (const Device device : devices()) {
      for (const Precision precision : {Precision::f64, Precision::f32, Precision::bf16}) {
        const Inputs actual = trial.placed(device, precision).run({precision}, output_gradient);
        for (size_t i = 0; i < actual.size(); ++i)
          CHECK(relative_error(actual[i], expected[i]) <= cli::op_tolerance(precision));
      }
    }
  }
}

TEST_CASE("pointwise is one node, and an infinite slope stays with its own input") {
  for (const Device device : devices()) {
    const Tensor a = leaf({0, 4}, device), b = leaf({3, 3}, device);
    Graph graph;
    const Tensor y = pointwise("root", RootTimes{}, a, b);
    CHECK(graph.size() == 1);
    CHECK(pointwise("root", RootTimes{}, zeros({0, 1}, {device}), b).shape() == Shape{0, 2});
    graph.backward(sum(y + pointwise("root", RootTimes{}, ones({2}, {device, DType::u8}), b)));
    CHECK(values_of(y) == Values{0, 6});
    CHECK(values_of(a.grad()) == Values{INFINITY, 0.75});
    CHECK(values_of(b.grad()) == Values{1, 3});
  }
  CHECK_ERROR(pointwise("root", RootTimes{}, ones({2}), ones({3})), "root", "[2]", "[3]");
}

TEST_CASE("a rule of the user's equals AdamW, with groups, clipping, capture and saved state") {
  for (const Device device : devices()) {
    const Linear ours({device, DType::f64}, 40, 30), theirs({device, DType::f64}, 40, 30);
    load_weights(theirs, weights_of(ours));
    const Tensor x = randn({5, 40}, ours.options());
    const auto run = [&](const Linear& net, Optimizer& optimizer) {
      optimizer.set_group({net.bias}, {.lr_scale = 3, .weight_decay = 0});
      train(net, {.loss = [&] { return sum(square(net(x) - 1)); }, .optimizer = &optimizer},
            {.steps = 6, .capture = true});
    };
    AdamW built_in(ours.parameters(), {.lr = 0.01, .weight_decay = 0.5});
    RuleOptimizer<Adam> rule(theirs.parameters(), {.lr = 0.01, .weight_decay = 0.5});
    run(ours, built_in);
    run(theirs, rule);
    CHECK(relative_error(theirs(x), ours(x)) < 1e-10);
    for (const auto& [name, state] : built_in.state())
      CHECK(relative_error(rule.state().at(name), state) < 1e-10);
  }
}

TEST_CASE("Lion moves by the sign") {
  for (const Device device : devices()) {
    const Tensor x = leaf({1, -2}, device);
    RuleOptimizer<Lion> lion({x}, {.lr = 0.25});
    Graph graph;
    graph.backward(sum(square(x)));
    lion.step();
    CHECK(values_of(x) == Values{0.75, -1.75});
    CHECK(lion.state().size() == 2);
  }
}

TEST_CASE("map broadcasts, at any length and in every float type") {
  for (const Device device : devices()) {
    for (const DType dtype : {DType::bf16, DType::f32, DType::f64}) {
      for (const int64_t length : {0, 1, 7, 8, 45}) {
        const Tensor a = arange(length, {device, dtype});
        const Tensor b = reshape(arange(3, {device, dtype}), {3, 1});
        CHECK(values_of(map(Blend{}, a, b)) == values_of(2 * a + b));
      }
    }
  }
}

TEST_CASE("a functor that never asks for a layout gets planar") {
  for (const Device device : devices()) {
    const Tensor x = channels_last(reshape(arange(6, {device}), {1, 2, 3}));
    const Tensor y = empty({2}, x.options());
    launch(device, 2, FirstTwo{x.data<float>(), y.mutable_data<float>()});
    CHECK(values_of(y) == Values{0, 1});
  }
}

TEST_CASE("lanes sum rows of any width") {
  for (const Device device : devices()) {
    for (const int64_t width : {1, 2, 3, 8, 35, 1000}) {
      const Tensor x = randn({77, width}, {device});
      const Tensor totals = empty({77}, {device});
      launch_rows(device, {77, width}, RowTotals{x.data<float>(), totals.mutable_data<float>()});
      CHECK(relative_error(totals, sum(to(x, DType::f64), 1)) < 1e-6);
    }
  }
}

TEST_CASE("scatter_add loses nothing, and gives the same bits every time on the CPU") {
  for (const Device device : devices()) {
    const Tensor x = randn({200, 300}, {device});
    const auto histogram = [&] {
      Tensor bins = zeros({4, 3}, {device});
      scatter_add<float>(device, bins, {{200, 300}, 4}, Histogram{x.data<float>()});
      return bins;
    };
    CHECK(relative_error(histogram(), sum(reshape(x, {4, -1, 3}), 1)) < 1e-4);
    if (!device.is_cuda()) CHECK(values_of(histogram()) == values_of(histogram()));
  }
}
