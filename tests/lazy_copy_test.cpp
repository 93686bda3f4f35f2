// A permute that keeps the order of memory shares it, and must still behave as a copy.
#include "trial.h"

TEST_SUITE_BEGIN("lazy_copy");

namespace {

Tensor as_pixels(const Tensor& x) { return permute(x, {0, 2, 3, 1}); }

// An op's channels-last result, full of `value`.
Tensor computed_map(Device device, double value) {
  return zeros({2, 3, 4, 5}, {device, DType::f32, Layout::channels_last}) + value;
}

bool holds_only(const Tensor& x, double value) { return all(equal(x, value)); }

}  // namespace

TEST_CASE("maps, pixels and tokens take no memory of their own, forwards or backwards") {
  for (const Device device : devices()) {
    const Tensor x = computed_map(device, 1).set_requires_grad(), dy = computed_map(device, 2);
    Graph graph;
    const int64_t before = memory_stats(device).handed_out;
    const Tensor pixels = reshape(as_pixels(x), {2, 20, 3});
    const Tensor again = permute(reshape(pixels, {2, 4, 5, 3}), {0, 3, 1, 2});
    const Tensor tokens = transpose(reshape(again, {2, 3, 20}), 1, 2);
    const Tensor map = reshape(transpose(tokens, 1, 2), x.shape());
    CHECK(map.bytes() == x.bytes());
    CHECK(map.layout() == Layout::channels_last);
    graph.backward(map, dy);
    // Only the leaf's gradient is new.
    CHECK(memory_stats(device).handed_out - before < 2 * x.numel() * 4);
    dy.fill(3);
    CHECK(holds_only(x.grad(), 2));
  }
}

TEST_CASE("a write to the source, the result or a reshape of either changes only that one") {
  for (const Device device : devices()) {
    for (int written = 0; written < 3; ++written) {
      const Tensor x = computed_map(device, 1), y = as_pixels(x);
      const Inputs three = {x, y, permute(y, {0, 3, 1, 2})};
      reshape(three[written], three[written].shape()).fill(7);
      for (int i = 0; i < 3; ++i) CHECK(holds_only(three[i], i == written ? 7 : 1));
    }
  }
  const Tensor x = computed_map({}, 1), y = as_pixels(x);
  y.mutable_data<float>()[0] = 2;
  CHECK(sum(x).item() == 120);
  CHECK(sum(y).item() == 121);
}

TEST_CASE("memory that the user can reach is copied at once") {
  alignas(16) float own[120] = {};
  const TensorOptions options{.layout = Layout::channels_last};
  for (const Tensor& x :
       {zeros({2, 3, 4, 5}, options), computed_map({}, 0), wrap(own, {2, 3, 4, 5}, options)}) {
    auto* kept = static_cast<float*>(x.mutable_bytes());
    const Tensor y = as_pixels(reshape(x, x.shape()));
    kept[0] = 5;
    CHECK(holds_only(y, 0));
    x.fill(1);
    CHECK(x.bytes() == kept);
  }
}

TEST_CASE("the guard refuses a write to what was saved, and only that") {
  for (const Device device : devices()) {
    for (const bool writes_saved : {false, true}) {
      const Tensor weight = computed_map(device, 1).set_requires_grad();
      Graph graph;
      const Tensor x = weight * 3, y = as_pixels(x), loss = sum(square(y));
      (writes_saved ? y : x).fill(0);
      if (writes_saved) {
        CHECK_ERROR(graph.backward(loss), "square", "changed after the forward pass");
      } else {
        graph.backward(loss);
        CHECK(holds_only(weight.grad(), 18));
      }
    }
  }
}

TEST_CASE("an optimiser moves a parameter and clips a gradient, but not their permutes") {
  for (const Device device : devices()) {
    const Tensor weight = computed_map(device, 1).set_requires_grad(), first = as_pixels(weight);
    Sgd optimizer({weight}, {.lr = 1, .momentum = 0});
    for (int step = 1; step < 4; ++step) {
      optimizer.zero_grad();
      Graph graph;
      graph.backward(sum(as_pixels(weight * 2)));
      const Tensor gradient = as_pixels(weight.grad()), before = as_pixels(weight);
      optimizer.clip_grad_norm(1e9);
      optimizer.step();
      optimizer.zero_grad();
      CHECK(holds_only(gradient, 2));
      CHECK(holds_only(before, 3 - 2 * step));
      CHECK(holds_only(weight, 1 - 2 * step));
    }
    CHECK(holds_only(first, 1));
  }
}

TEST_CASE("a captured step sees writes to shared memory, and its own writes stay its own") {
  for (const Device device : devices()) {
    for (int calls_before = 0; calls_before < 4; ++calls_before) {
      const Tensor source = computed_map(device, 1), input = as_pixels(source);
      Tensor total = computed_map(device, 0), inner;
      CapturedStep step(device, [&] {
        inner = source + 0;
        const Tensor x = inner * 1, y = as_pixels(x);
        side_by_side([&] { x.fill(9); });
        total.copy_from(total + 1);
        return max(input) + 10 * max(y);
      });
      for (int call = 0; call < calls_before; ++call) {
        // Between the first run and the capture, the step's tensors may be replaced.
        if (call == 1) total = total + 0;
        const Tensor earlier = as_pixels(total);
        CHECK(step().item() == 11);
        CHECK(holds_only(earlier, call));
      }
      input.fill(2);
      CHECK(step().item() == 12);
      CHECK(step().item() == 12);
      const Tensor kept = as_pixels(inner);
      source.fill(3);
      CHECK(step().item() == 32);
      CHECK(holds_only(kept, 1));
      CHECK(holds_only(total, calls_before + 3));
    }
  }
}

TEST_CASE("threads write to their own permutes of one tensor while others read") {
  for (const Device device : devices()) {
    for (int round = 0; round < 50; ++round) {
      const Tensor x = computed_map(device, 1);
      const Inputs own = {x, as_pixels(x), as_pixels(x), as_pixels(x)};
      std::vector<int> right(own.size());
      on_threads(4, [&](int i) {
        const bool writes = (round >> i & 1) != 0;
        if (writes) own[i].copy_from(own[i] + i + 1);
        right[i] = holds_only(transpose(own[i], 0, 0), writes ? i + 2 : 1);
      });
      CHECK(right == std::vector(4, 1));
    }
  }
}
