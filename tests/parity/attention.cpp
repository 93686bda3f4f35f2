#include "attention.h"

TEST_SUITE_BEGIN("gpu_parity");

namespace {

void check_fused(const Trial& trial) {
  check_parity(trial,
               if_mma(trial.inputs[0].device(),
                      {"attention.forward", "attention.queries", "attention.keys"}),
               {Precision::tf32, Precision::bf16});
}

}  // namespace

TEST_CASE("attention at awkward sizes") {
  for (const Device gpu : gpus()) {
    for (const Shape& sizes :
         {Shape{8, 49, 32, 32}, Shape{50, 3, 7, 5}, Shape{197, 197, 64, 64}, Shape{130, 67, 35, 64},
          Shape{65, 301, 128, 2}, Shape{128, 128, 128, 128}, Shape{99, 150, 3, 127},
          Shape{257, 100, 80, 80}}) {
      INFO(sizes);
      check_fused(attention_trial(attention_inputs({2, 3}, sizes, gpu)));
      check_fused(
          attention_trial(attention_inputs({2}, sizes.with(0, sizes[0] + 1), gpu), true, -0.1));
      check_fused(attention_trial(
          attention_inputs({2, 3}, sizes, gpu, randn({3, sizes[0], sizes[1]}, {gpu}))));
    }
    check_fused(attention_trial({channels_last(randn({2, 4, 70, 16}, {gpu})),
                                 randn({4, 33, 16}, {gpu}),
                                 randn({3, 1, 1, 33, 2}, {gpu}),
                                 {}}));
  }
}

TEST_CASE("attention with masks that broadcast, and hide whole rows") {
  for (const Device gpu : gpus()) {
    for (const Shape& shape :
         {Shape{2, 3, 70, 133}, Shape{2, 1, 1, 133}, Shape{70, 133}, Shape{133}, Shape{3, 70, 1}}) {
      INFO(shape);
      const Tensor seen = (rand(shape, {gpu}) < 0.6) &
                          (rand(shape.with(-1, 1), {gpu}) < (shape.rank() > 1 ? 0.8 : 2));
      const auto check = [&](const Tensor& mask, bool causal) {
        check_fused(
            attention_trial(attention_inputs({2, 3}, {70, 133, 40, 24}, gpu, mask), causal));
      };
      check(seen, false);
      check(7 * seen, true);
      if (shape[-1] > 1) check(where(seen, randn(shape, {gpu}), -INFINITY), true);
    }
  }
}

TEST_CASE("attention weighs keys equally where the mask drowns all their scores") {
  for (const Device gpu : gpus()) {
    for (const double lowest : {-1e30, -double{FLT_MAX}}) {
      const Tensor mask = where(rand({40, 1}, {gpu}) < 0.5, full({40, 90}, lowest, {gpu}), 0);
      check_fused(attention_trial(attention_inputs({2}, {40, 90, 16, 16}, gpu, mask)));
    }
  }
}

TEST_CASE("attention repeats its bits in deterministic mode, and under capture") {
  for (const Device gpu : gpus()) {
    const Trial trial =
        attention_trial(attention_inputs({40}, {100, 90, 32, 32}, gpu, randn({100, 90}, {gpu})));
    const Mode exact = {.deterministic = true};
    Tensor output_gradient;
    const Inputs usual = trial.run({}, output_gradient), first = trial.run(exact, output_gradient);
    CHECK(relative_error(first[4], usual[4]) < 1e-5);
    CapturedStep step(gpu, [&] { return trial.run(exact, output_gradient)[4]; });
    for (int i = 0; i < 3; ++i) CHECK(values_of(step()) == values_of(first[4]));
  }
}

TEST_CASE("attention in blocks, where no fused kernel fits") {
  for (const Device gpu : gpus())
    check_parity(attention_trial(
                     attention_inputs({3}, {4000, 3000, 136, 8}, gpu, randn({3000}, {gpu})), true),
                 {});
}
