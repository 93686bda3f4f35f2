// What is kept from call to call must never change a result: derived weights, a Predictor's
// captures, and a private pool's memory.
#include <vistape/ops/support/derived.h>
#include <vistape/tensor/backend/arena.h>

#include "trial.h"

TEST_SUITE_BEGIN("reuse");

TEST_CASE("a weight is cast once while that is held, and again after it changes") {
  for (const Device device : devices()) {
    const Tensor weight = from_values({1, 2, 3, 4}, {2, 2}, {device});
    const auto cast = [&] { return detail::weight_as(weight, {2, 3}, {device, DType::bf16}); };
    const Tensor first = cast();
    CHECK(values_of(first) == Values{1, 2, 0, 3, 4, 0});
    CHECK(cast().bytes() == first.bytes());
    weight.fill(5);
    CHECK(values_of(cast()) == Values{5, 5, 0, 5, 5, 0});
    CHECK(values_of(first) == Values{1, 2, 0, 3, 4, 0});
  }
  alignas(16) float own[] = {1, 2};
  const Tensor wrapped = wrap(own, {2});
  const Tensor held = detail::weight_as(wrapped, {2}, {.dtype = DType::bf16});
  own[0] = 7;
  CHECK(values_of(detail::weight_as(wrapped, {2}, held.options())) == Values{7, 2});
}

TEST_CASE("a replay casts its weights afresh, even if an earlier cast is still held") {
  for (const Device device : devices()) {
    const ModeScope scope({Precision::bf16});
    const Tensor weight = ones({9, 10, 1, 1}, {device}).set_requires_grad();
    const Tensor x = ones({1, 10, 2, 2}, {device});
    const Graph keeps_the_cast;
    conv(x, weight);
    CapturedStep step(device, [&] { return max(conv(x, detach(weight))); });
    for (int call = 0; call < 3; ++call) CHECK(step().item() == 10);
    weight.fill(2);
    CHECK(step().item() == 20);
  }
}

TEST_CASE("a Predictor gives predict's results as inputs, sizes, weights and the mode change") {
  for (const Device device : devices()) {
    for (const std::string name : {"flownet-toy", "ganet-toy", "swin-toy", "raft-small"}) {
      if (name == "raft-small" && !device.is_cuda()) continue;
      INFO(name);
      const ModeScope scope({.precision = Precision::bf16, .deterministic = true});
      const std::unique_ptr<Model> model = make_model(name, device);
      Predictor predictor(*model, 2);
      const auto agrees = [&](int64_t width, int calls) {
        KernelLog log;
        for (int call = 0; call < calls; ++call) {
          const Shape shape = {1, 3, device.is_cuda() ? 64 : 16,
                               device.is_cuda() ? 4 * width : width};
          const Tensor a = rand(shape), b = name == "swin-toy" ? Tensor() : rand(shape, {device});
          CHECK(values_of(predictor(a, b)) == values_of(model->predict(a, b)));
        }
        return log.taken.contains("replay");
      };
      CHECK(agrees(16, 4) == device.is_cuda());
      CHECK(agrees(18, 3) == device.is_cuda());
      CHECK(agrees(16, 1) == device.is_cuda());
      CHECK(!agrees(20, 1));
      CHECK(!agrees(18, 1));  // It was the longest unused.
      agrees(18, 2);
      for (const auto& entry : model->named_tensors())
        entry.tensor.copy_from(detach(entry.tensor) * 0.75);
      CHECK(agrees(18, 3) == device.is_cuda());
      const ModeScope exact({.precision = Precision::f32, .deterministic = true});
      CHECK(agrees(18, 3) == device.is_cuda());
      CHECK_ERROR(predictor(zeros({3, 16, 16})), "[N, 3, H, W]");
    }
  }
  CHECK_ERROR(Predictor(FlowNetToy(Device()), 0), "most_sizes");
}

TEST_CASE("an arena joins free neighbours, but never two segments") {
  char memory[100];
  detail::Arena arena;
  arena.add_segment(memory, 60);
  arena.add_segment(memory + 60, 40);
  const auto take = [&](int64_t bytes) {
    const char* block = arena.take(bytes, true);
    return block != nullptr ? block - memory : -1;
  };
  CHECK(take(30) == 60);
  CHECK(take(20) == 0);
  CHECK(take(20) == 20);
  CHECK(take(21) == -1);
  arena.give(memory, 20);
  CHECK(take(21) == -1);
  arena.give(memory + 20, 20);
  CHECK(!arena.is_unused());
  arena.give(memory + 60, 30);
  CHECK(arena.is_unused());
  CHECK(take(61) == -1);
  CHECK(arena.take(59, false) == nullptr);
  CHECK(take(60) == 0);
}

TEST_CASE("a captured step holds little more than its peak, and what outlives it stays whole") {
  for (const Device gpu : gpus()) {
    if (memory_options().exact) continue;
    const auto held = [&] { return memory_stats(gpu).in_use + memory_stats(gpu).cached; };
    release_cached_memory(gpu);
    const int64_t before = held();
    Tensor survivor;
    {
      CapturedStep step(gpu, [&] {
        for (int64_t megabytes = 1; megabytes <= 16; ++megabytes) ones({megabytes << 18}, {gpu});
        return survivor = ones({4}, {gpu});
      });
      for (int call = 0; call < 3; ++call) step();
      CHECK(held() - before < 20 << 20);
    }
    release_cached_memory(gpu);
    zeros({4}, {gpu});
    CHECK(values_of(survivor) == Values{1, 1, 1, 1});
    survivor = {};
    release_cached_memory(gpu);
    CHECK(held() == before);
  }
}
