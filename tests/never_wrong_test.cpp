// Sequences of public calls that must give the right gradient, or an error.
#include <thread>

#include <vistape/engine/tape.h>

#include "trial.h"

TEST_SUITE_BEGIN("never_wrong");

namespace {

void on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::thread> threads(count);
  for (int i = 0; i < count; ++i) threads[i] = std::thread(work, i);
  for (std::thread& thread : threads) thread.join();
}

}  // namespace

TEST_CASE("threads that predict at once each get the result of the call alone") {
  for (const Device device : devices()) {
    const GaNetToy net(device, {16});
    const Batch batch = stereo_scenes(Generator(0, device), {1, 24, 32, 16});
    const auto predicted = [&] {
      const ModeScope scope({Precision::f32});
      return net.predict(batch.first, batch.second);
    };
    const Tensor alone = predicted();
    const TensorFile before = host_copy(weights_of(net));
    std::vector<double> errors(3);
    on_threads(3, [&](int i) {
      for (int call = 0; call < 5; ++call) errors[i] += relative_error(predicted(), alone);
    });
    for (const double error : errors) CHECK(error < 1e-4);
    CHECK(net.is_training());
    for (const auto& [name, tensor] : weights_of(net).tensors)
      CHECK(values_of(tensor) == values_of(before.tensors.at(name)));
  }
}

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
  CHECK(values_of(augmented(Task::classes, {bytes}, 8, 8, 1).first) ==
        values_of(augmented(Task::classes, {floats}, 8, 8, 1).first));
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
