#include <vistape/ops/nn/conv/problem.h>
#include <vistape/tensor/backend/gpu.h>

#include "parity.h"

TEST_SUITE_BEGIN("gpu_parity");

TEST_CASE("convolution") {
  for (const Device gpu : gpus()) {
    const Inputs flat = {randn({2, 32, 17, 23}, {gpu}), randn({32, 16, 3, 3}, {gpu}),
                         randn({32}, {gpu})};
    const Inputs deep = {randn({1, 16, 5, 9, 7}, {gpu}), randn({16, 8, 3, 4, 4}, {gpu})};
    for (const Trial& trial : {Trial{FUNCTION(conv(in[0], in[1], in[2], {2, 1, 1, 2})), flat},
                               Trial{FUNCTION(conv_transpose(in[0], in[1], {}, {2, 1})), deep}}) {
      check_parity(trial, {"conv"}, kTuned, false);
      const bool has_cudnn = !detail::cudnn_name().empty();
      // cuDNN has bf16 from sm_80.
      check_parity(trial, {has_cudnn ? "cudnn" : "conv"}, {Precision::tf32});
      check_parity(
          trial, has_cudnn && detail::gpu::card_architecture(gpu) >= 80 ? Paths{"cudnn"} : Paths(),
          {Precision::bf16});
    }
  }
}

TEST_CASE("linear and correlation_volume") {
  for (const Device gpu : gpus()) {
    check_parity({FUNCTION(linear(in[0], in[1], in[2])),
                  {randn({3, 700, 96}, {gpu}), randn({288, 96}, {gpu}), randn({288}, {gpu})},
                  {1, 2}},
                 {"cublaslt"});
    check_parity({FUNCTION(correlation_volume(in[0], in[1], 20, 4)),
                  {randn({2, 32, 5, 41}, {gpu}), randn({2, 32, 5, 41}, {gpu})}},
                 {"correlation_volume", "correlation_volume.backward"});
  }
}

TEST_CASE("thin convolutions") {
  for (const Device gpu : gpus()) {
    check_parity({FUNCTION(conv(in[0], in[1], {}, {2, 3})),
                  {randn({2, 3, 41, 52}, {gpu}), randn({64, 3, 7, 7}, {gpu})}},
                 {"conv.thin"});
    check_parity({FUNCTION(conv(in[0], in[1], {}, {1, 1})),
                  {randn({2, 194, 11, 13}, {gpu}), randn({2, 194, 3, 3}, {gpu})}},
                 {"conv.thin"});
  }
}
