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
    check_parity({FUNCTION(correlation(in[0], in[1], {5, 1, 5})), pair({1, 100, 10, 11})}, paths);
    const Tensor fixed = randn({1, 8, 9, 10}, {gpu});
    for (const bool first : {true, false}) {
      const auto one_gradient = [=](const Inputs& in) {
        const Tensor other = to(fixed, in[0].dtype());
        return correlation(first ? in[0] : other, first ? other : in[0], {2, 1, 2});
      };
      check_parity({one_gradient, {randn(fixed.shape(), {gpu})}}, paths);
    }
    check_parity({FUNCTION(correlation(in[0], in[1], {2, 1, 2})), pair({1, 600, 9, 10})}, paths);
    check_parity({FUNCTION(spatial_correlation(in[0], in[1],
                                               {.patch_size = {2, 64}, .dilation_patch = {2, 1}})),
                  pair({1, 72, 9, 70})},
                 paths);
  }
}

TEST_CASE("correlation with a window") {
  for (const Device gpu : gpus()) {
    const Paths paths = if_mma(gpu, {"correlation.forward", "correlation.backward"});
    const Inputs maps = {channels_last(randn({2, 19, 17, 23}, {gpu})),
                         randn({2, 19, 17, 23}, {gpu})};
    for (const CorrelationOptions& options :
         {CorrelationOptions{4, 3, 3}, {3, 1, 3, 2}, {0, 1, 2}, {9, 5, 4, 3, 2}})
      check_parity({FUNCTION(correlation(in[0], in[1], options)), maps}, paths);
    const SpatialCorrelationOptions options{{2, 3}, {4, 3}, {2, 3}, {3, 1}, {3, 2}, {1, 2}};
    check_parity({FUNCTION(spatial_correlation(in[0], in[1], options)), maps}, paths);
  }
}

TEST_CASE("correlation by differences") {
  for (const Device gpu : gpus()) {
    for (const Shape& shape : {Shape{2, 3, 11, 13}, Shape{1, 139, 9, 14}, Shape{1, 24, 7, 29}}) {
      const Inputs maps = {channels_last(randn(shape, {gpu})), randn(shape, {gpu})};
      for (const CorrelationOptions& options : {CorrelationOptions{4, 1, 4, 1, 1, false},
                                                {7, 3, 4, 2, 2, false},
                                                {15, 1, 15, 1, 3, false},
                                                {0, 1, 0, 1, 1, false}})
        check_parity({FUNCTION(correlation(in[0], in[1], options)), maps},
                     {"distance.forward", "distance.backward"}, {Precision::f32, Precision::bf16});
    }
  }
}

TEST_CASE("lga") {
  for (const Device gpu : gpus()) {
    for (const Shape& shape : {Shape{2, 50, 19, 67}, Shape{1, 3, 4, 9, 34}, Shape{1, 1, 2, 1}}) {
      for (const int64_t radius : {1, 2, 3, 5}) {
        const int64_t side = 2 * radius + 1;
        const Tensor filters = random_weights(shape.with(-3, 3 * side * side), -3, gpu);
        check_parity({FUNCTION(lga(in[0], in[1], {radius, 2})), {randn(shape, {gpu}), filters}},
                     {"lga.forward", "lga.backward"}, {Precision::f32, Precision::bf16});
      }
    }
    // More tiles than a card runs at once, and each gradient alone.
    const Tensor x = randn({5, 26, 61, 259}, {gpu});
    const Tensor filters = random_weights(x.shape().with(1, 75), 1, gpu);
    const auto like = [](const Tensor& fixed, const Inputs& in) {
      return to(fixed, in[0].dtype());
    };
    for (const Trial& trial : {Trial{FUNCTION(lga(in[0], in[1])), {x, filters}},
                               Trial{FUNCTION(lga(in[0], like(filters, in))), {x}},
                               Trial{FUNCTION(lga(like(x, in), in[0])), {filters}}})
      check_parity(trial, {"lga.forward", "lga.backward"}, {Precision::f32});
  }
}
