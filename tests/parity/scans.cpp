#include "parity.h"

TEST_SUITE_BEGIN("gpu_parity");

static const Paths kScans = {"sga.first_pass", "sga.forward", "sga.backward"};

// A volume and four guides on which no rounding can change which disparity or scan wins.
static std::vector<Tensor> sga_inputs_with_clear_maxima(const Shape& volume, Device device) {
  // Costs lie from 1 to 1.1, with a peak of 3 more at one disparity. A pixel's own cost weighs
  // enough that its peak wins, and by a factor that puts one scan well ahead of the others.
  const Shape pixels = volume.with(2, 1);
  const Tensor levels = reshape(arange(volume[2], {device}), {-1, 1, 1});
  std::vector<Tensor> inputs = {1 + 0.1 * rand(volume, {device}) +
                                3.0 * equal(levels, randint(pixels, volume[2], device))};
  const Tensor winner = randint(pixels, 4, device);
  for (int direction = 0; direction < 4; ++direction) {
    const Tensor neighbours = 0.03 * rand(volume.with(2, 4), {device}) - 0.015;
    inputs.push_back(concat(
        {0.3 + 0.1 * rand(pixels, {device}) + 0.7 * equal(winner, direction), neighbours}, 2));
  }
  return inputs;
}

TEST_CASE("sga") {
  for (const Device gpu : gpus()) {
    const auto trial = [&](const Shape& shape) {
      const auto guide = [&] { return random_guide(shape, gpu); };
      return Trial{FUNCTION(sga(in[0], in[1], in[2], in[3], in[4])),
                   {randn(shape, {gpu}), guide(), guide(), guide(), guide()}};
    };
    for (const Shape& shape :
         {Shape{2, 3, 7, 4, 5}, Shape{1, 35, 17, 3, 2}, Shape{1, 2, 131, 2, 7},
          Shape{1, 2, 320, 3, 3}, Shape{3, 12, 18, 9, 6}, Shape{2, 4, 1, 1, 13},
          Shape{1, 8, 73, 5, 8}, Shape{1, 4, 576, 2, 5}}) {
      check_parity(trial(shape), kScans, {Precision::f32, Precision::bf16});
    }
  }
}

TEST_CASE("sga on a large volume") {
  for (const Device gpu : gpus()) {
    const Inputs large = sga_inputs_with_clear_maxima({1, 32, 65, 20, 53}, gpu);
    check_parity({FUNCTION(sga(in[0], in[1], in[2], in[3], in[4])), large}, kScans,
                 {Precision::f32, Precision::bf16});
  }
}
