#include "parity.h"

TEST_SUITE_BEGIN("gpu_parity");

TEST_CASE("correlation") {
  for (const Device gpu : gpus()) {
    const Paths paths = if_mma(gpu, {"correlation.forward", "correlation.backward"});
    const auto pair = [&](const Shape& shape) {
      return Inputs{channels_last(randn(shape, {gpu})), randn(shape, {gpu})};
    };
    check_parity({FUNCTION(correlation(in[0], in[1], {20, 1, 20, 1, 2})), pair({1, 256, 24, 35})},
                 paths);
    check_parity({FUNCTION(correlation(in[0], in[1], {4, 1, 4})), pair({2, 32, 19, 41})}, paths);
    check_parity({FUNCTION(correlation(in[0], in[1], {7, 1, 7, 1, 3})), pair({2, 35, 17, 29})},
                 paths);
    check_parity({FUNCTION(correlation(in[0], in[1], {2, 1, 2})), pair({1, 600, 9, 10})}, paths);
    check_parity({FUNCTION(spatial_correlation(in[0], in[1],
                                               {.patch_size = {2, 64}, .dilation_patch = {2, 1}})),
                  pair({1, 72, 9, 70})},
                 paths);
  }
}

TEST_CASE("lga") {
  for (const Device gpu : gpus()) {
    for (const Shape& shape : {Shape{2, 50, 19, 67}, Shape{1, 3, 4, 9, 33}, Shape{1, 1, 2, 1}}) {
      for (const int64_t radius : {1, 2}) {
        const Tensor filters = random_weights(shape.with(-3, radius == 1 ? 27 : 75), -3, gpu);
        check_parity({FUNCTION(lga(in[0], in[1], {radius, 2})), {randn(shape, {gpu}), filters}},
                     {"lga.forward", "lga.backward", "lga.filters"},
                     {Precision::f32, Precision::bf16});
      }
    }
  }
}
