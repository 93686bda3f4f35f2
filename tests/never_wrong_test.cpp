// Sequences of public calls that must give the right gradient, or an error.
#include <vistape/engine/tape.h>

#include "trial.h"

TEST_SUITE_BEGIN("never_wrong");

TEST_CASE("recomputing draws the same numbers, and moves nothing twice") {
  for (const Device device : devices()) {
    const auto run = [&](int depth) {
      manual_seed(3);
      const BatchNorm norm(device, 4);
      const Generator mine(1, device);
      const Tensor x = randn({6, 4, 5}, {device}).set_requires_grad();
      TensorFunction function = [&](const Inputs& in) {
        return norm(dropout(in[0], 0.5, true)) * (to(mine.next_key(), DType::f32) * 1e-19) * in[0];
      };
      for (int i = 0; i < depth; ++i) function = FUNCTION(recomputed(function, in));
      Graph graph;
      graph.backward(sum(square(function({function({x})}))));
      return concat({reshape(x.grad(), {-1}), norm.weight.grad(), norm.running_mean,
                     norm.running_var, rand({4}, {device})},
                    0);
    };
    for (const int depth : {1, 2}) {
      Tensor actual, expected;
      // A new thread has no generator yet.
      on_threads(1, [&](int) { actual = run(depth), expected = run(0); });
      CHECK(relative_error(actual, expected) < 1e-6);
      CHECK(values_of(slice(actual, 0, -12)) == values_of(slice(expected, 0, -12)));
    }
  }
}

TEST_CASE("backward runs in the mode of its forward") {
  const Tensor x = leaf({1});
  const Mode chosen = {.precision = Precision::bf16, .workspace_bytes = 5, .deterministic = true};
  Mode seen;
  Graph graph;
  const Tensor y = [&] {
    const ModeScope scope(chosen);
    return record("look", {x}, x, [&](const Tensor&, Gradients&) { seen = mode(); });
  }();
  graph.backward(y);
  CHECK((seen == chosen && mode().precision == Precision::f32));
}

TEST_CASE("a ModeScope leaves the switches that it does not name") {
  const Mode chosen = {Precision::f64, true, 5, true, true, false};
  const ModeScope outer(chosen);
  const auto changes = [&](const ModeChanges& named, const auto field, const auto value) {
    const ModeScope scope(named);
    Mode expected = chosen;
    expected.*field = value;
    return mode() == expected;
  };
  CHECK(changes({.precision = Precision::bf16}, &Mode::precision, Precision::bf16));
  CHECK(changes({.deterministic = false}, &Mode::deterministic, false));
  CHECK(changes({.workspace_bytes = 9}, &Mode::workspace_bytes, 9));
  CHECK(changes({.cudnn = true}, &Mode::cudnn, true));
  {
    const ModeScope whole(Mode{});
    CHECK(mode() == Mode{});
  }
  CHECK(mode() == chosen);
}

TEST_CASE("a gradient that a thread with no Graph drops is an error") {
  const Tensor x = leaf({1, 2});
  Graph graph;
  const Tensor y = 2 * x;
  Tensor elsewhere, constant;
  on_threads(1, [&](int) { elsewhere = square(y) + 1, constant = square(detach(y)); });
  CHECK_ERROR(graph.backward(sum(y + elsewhere)), "a thread with no Graph");
  graph.backward(sum(y + constant));
  CHECK(values_of(x.grad()) == Values{2, 2});
}

TEST_CASE("predict refuses floats on another scale than 0 to 1") {
  for (const Device device : devices()) {
    const FlowNetToy net(device);
    const Tensor image = rand({1, 3, 16, 16}, {device});
    for (const Tensor& wrong : {255 * image, to(65535 * image, DType::f64), 2 * image - 1,
                                to(255 * image, DType::bf16)}) {
      CHECK_ERROR(net.predict(wrong, image), "from 0 to 1");
      CHECK_ERROR(net.predict(image, to(wrong, Device())), "from 0 to 1");
    }
    Predictor predictor(net);
    for (int call = 0; call < 4; ++call) values_of(predictor(1.1 * image - 0.05, image));
    CHECK_ERROR(values_of(predictor(255 * image, image)), "from 0 to 1");
    CHECK(all(isfinite(predictor(image, image))));
    CHECK_ERROR(warp(to(image, DType::u8), zeros({1, 2, 16, 16}, {device})), "by 255");
  }
}

TEST_CASE("integers are exact beyond 2^53") {
  using Integers = std::vector<int64_t>;
  for (const Device device : devices()) {
    for (const int64_t big : {int64_t{1} << 53, int64_t{1} << 60, -(int64_t{1} << 55)}) {
      const auto of = [&](const Integers& values, const Shape& shape) {
        return from_values(values, shape, {device, DType::i64});
      };
      const auto read = [](const Tensor& x) { return x.to_vector<int64_t>(); };
      const Tensor x = of({big, 1, 1}, {3}), near = of({big, big + 1, big - 1, big}, {2, 2});
      CHECK(read(cumsum(x, 0)) == Integers{big, big + 1, big + 2});
      CHECK(read(sum(x)) == Integers{big + 2});
      CHECK(read(sum(near, 0)) == Integers{2 * big - 1, 2 * big + 1});
      CHECK(read(3 * (x + 1) - x) == Integers{2 * big + 3, 5, 5});
      CHECK(read(max(near, 0)) == Integers{big, big + 1});
      CHECK(read(min(near, 1)) == Integers{big, big - 1});
      CHECK(read(argmax(near, 1)) == Integers{1, 1});
      CHECK(read(argmin(near, 0)) == Integers{1, 1});
      CHECK(read(near > of({big}, {})) == Integers{0, 1, 0, 0});
      CHECK(read(maximum(near, of({big}, {}))) == Integers{big, big + 1, big, big});
      CHECK_ERROR(x + big, "under 2^53");
    }
  }
}

TEST_CASE("nearest sampling never blends, and the border has no slope") {
  for (const Device device : devices()) {
    const Tensor x = from_values({1, NAN, 3, 4, 5, 6, INFINITY, 8}, {1, 1, 2, 4}, {device});
    const auto at = [&](const Values& places) {
      return from_values(places, {1, 1, std::ssize(places) / 2, 2}, {device});
    };
    const Tensor identity = permute(pixel_grid(2, 4, {device}), {0, 2, 3, 1}) *
                                from_values({2.0 / 3, 2}, {2}, {device}) -
                            1;
    for (const WarpPadding padding : {WarpPadding::zeros, WarpPadding::border}) {
      const GridSampleOptions nearest = {Interpolation::nearest, padding, true};
      for (const DType dtype : {DType::f32, DType::f64, DType::bf16})
        CHECK(known(grid_sample(to(x, dtype), identity + 0.1, nearest)) == known(x));
      const bool repeats = padding == WarpPadding::border;
      CHECK(known(grid_sample(x, at({-3, -1, INFINITY, 1, NAN, 0}), nearest)) ==
            Values{repeats ? 1.0 : 0, repeats ? 8.0 : 0, -1});
    }
    const Tensor grid = at({-1, -1, 1, 1, -1, 0, 0, -1}).set_requires_grad();
    Graph graph;
    graph.backward(sum(grid_sample(reshape(arange(8, {device}), x.shape()), grid,
                                   {Interpolation::linear, WarpPadding::border, true})));
    CHECK(values_of(grid.grad()) == Values{0, 0, 0, 0, 0, 2, 1.5, 0});
  }
}

TEST_CASE("an inner Graph that has run backward passes the outer one's values and leaves on") {
  const Tensor w = leaf({2});
  const Tensor unused_so_far = leaf({1});
  const Tensor other = leaf({3});
  Graph outer;
  const Tensor y = w * w;
  Tensor z;
  {
    Graph inner;
    const Tensor loss = other * other;
    inner.backward(loss);
    z = 10 * y + 7 * unused_so_far;
    CHECK((2 * loss).item() == 18);
    CHECK((other - other.grad()).set_requires_grad().item() == -3);
    const NoGrad pause;
    CHECK_FALSE((10 * y).requires_grad());
  }
  outer.backward(y + z);
  CHECK(Values{w.grad().item(), unused_so_far.grad().item()} == Values{44, 7});
}

TEST_CASE("backward refuses to read what it has itself changed") {
  const Tensor w = leaf({2});
  const Tensor u = leaf({1});
  Graph().backward(w, full({1}, 4));
  Graph graph;
  SUBCASE("a gradient that was used as a value") {
    const Tensor y = u * w.grad();
    CHECK_ERROR(graph.backward(y + 100 * w), "multiply", "changed", "clone()");
  }
  SUBCASE("a clone of it is fine") {
    const Tensor y = u * clone(w.grad());
    graph.backward(y + 100 * w);
    CHECK(u.grad().item() == 4);
  }
  SUBCASE("a saved weight") {
    const Tensor y = u * w;
    CHECK_ERROR(graph.backward(record("spoil", {y}, y,
                                      [&](const Tensor& dy, Gradients& grads) {
                                        w.fill(0);
                                        grads.add(0, dy);
                                      })),
                "multiply", "changed");
  }
  const auto tripling_in_place = [](const Tensor& x) {
    return record("triple", {x}, detach(x) * 3, [](const Tensor& dy, Gradients& grads) {
      *dy.mutable_data<float>() *= 3;
      grads.add(0, dy);
    });
  };
  SUBCASE("a dy that another op shares") {
    const Tensor other = u * 1;
    CHECK_ERROR(graph.backward(other + tripling_in_place(w)), "must not write to its dy");
  }
  SUBCASE("a dy that nothing shares may be written, even if it is retained") {
    const Tensor y = tripling_in_place(u);
    graph.retain_grad(y);
    graph.backward(y * 2);
    CHECK(Values{u.grad().item(), y.grad().item()} == Values{6, 2});
  }
  SUBCASE("closures may hand over one scratch tensor in turn") {
    const Tensor scratch = zeros({1});
    const auto scaled = [&](const Tensor& x, double factor) {
      return record("scale", {x}, detach(x) * factor, [=](const Tensor& dy, Gradients& grads) {
        scratch.copy_from(dy * factor);
        grads.add(0, scratch);
      });
    };
    graph.backward(scaled(scaled(u, 2), 3) + scaled(u, 10));
    CHECK(u.grad().item() == 16);
  }
}

TEST_CASE("threads with a Graph each can share a leaf") {
  for (const Device device : devices()) {
    const Tensor w = zeros({64}, {device}).set_requires_grad();
    const int steps = device.is_cuda() || kSanitized ? 500 : 20'000;
    on_threads(4, [&](int) {
      for (int step = 0; step < steps; ++step) {
        Graph graph;
        graph.backward(sum(w));
      }
    });
    CHECK(values_of(w.grad()) == Values(64, 4 * steps));
  }
}

TEST_CASE("a parameter moves only in steps that write its gradient") {
  for (const Device device : devices()) {
    for (const bool is_captured : {false, true}) {
      const Tensor once = leaf({1}, device);
      const Tensor always = leaf({1}, device);
      AdamW optimizer({once, always}, {.lr = 0.1});
      const auto step_on = [&](const Inputs& used) {
        optimizer.zero_grad();
        Graph graph;
        graph.backward(sum(concat(used, 0)));
        optimizer.clip_grad_norm(10);
        optimizer.step();
        return Tensor();
      };
      step_on({once, always});
      CapturedStep captured(device, [&] { return step_on({always}); });
      for (int i = 0; i < 5; ++i) is_captured ? captured() : step_on({always});
      optimizer.step();
      CHECK(once.item() == doctest::Approx(0.899));
      CHECK(always.item() == doctest::Approx(0.295).epsilon(0.01));

      optimizer.zero_grad();
      once.grad().fill(1);
      optimizer.step();
      CHECK(once.item() == doctest::Approx(0.7981));
      once.zero_grad();
      optimizer.step();
      CHECK(once.item() == doctest::Approx(0.7981));
    }
  }
}

TEST_CASE("u8 images are scaled, and other integers refused") {
  const FlowNetToy net(Device::cpu());
  const Tensor bytes = to(rand({1, 3, 16, 16}) * 255, DType::u8);
  const Tensor floats = bytes / 255.0;
  CHECK(values_of(net.predict(bytes, flip(bytes, 3))) ==
        values_of(net.predict(floats, flip(floats, 3))));
  CHECK(values_of(framed_image(squeeze(bytes, 0), 5, 5)) ==
        values_of(framed_image(squeeze(floats, 0), 5, 5)));
  CHECK_ERROR(net.predict(to(bytes, DType::i32), floats), "i32", "65535");
}

TEST_CASE("each leaf's gradient is ready once, as soon as its first use has run backward") {
  struct Order : detail::TapeHook {
    void around_node(const detail::Node& node, const Work& work) override {
      events += node.op + " ";
      work();
    }
    void around_ready(const Tensor& ready, const Tensor&, const Work& work) override {
      work();
      events += text(ready.grad().item(), " ");
    }
    std::string events;
  } order;
  const Tensor a = leaf({3});
  const Tensor b = leaf({5});
  Graph graph;
  graph.backward(square(a) * b + a);
  CHECK(order.events == "add multiply 9 square 31 ");
}

TEST_CASE("work side by side, nested or around a whole backward, replays as it runs") {
  for (const Device device : devices()) {
    const ModeScope scope({.precision = Precision::f32, .deterministic = true});
    const Tensor x = randn({64, 512}, {device});
    const Tensor weight = randn({512, 512}, {device}).set_requires_grad();
    CapturedStep step(device, [&] {
      Tensor inner, outer;
      weight.zero_grad();
      side_by_side([&] {
        side_by_side([&] { inner = exp(x); });
        Graph graph;
        graph.backward(sum(square(linear(inner, weight))));
      });
      side_by_side([&] { outer = inner * 2; });
      return linear(outer, weight.grad());
    });
    const Tensor eager = step();
    for (int replay = 0; replay < 5; ++replay) CHECK(all(equal(step(), eager)));
  }
}
