#include "parity.h"

TEST_SUITE_BEGIN("gpu_parity");

TEST_CASE("warp and resample2d") {
  for (const Device gpu : gpus()) {
    for (const int64_t channels : {8, 72}) {
      const Tensor x = randn({2, channels, 21, 37}, {gpu});
      const Tensor flow = random_offsets({2, 2, 23, 35}, 3, gpu);
      const Tensor with_sigma = concat({flow, rand({2, 1, 23, 35}, {gpu}) + 0.5}, 1);
      check_parity({FUNCTION(warp(in[0], in[1])), {x, flow}, {1}},
                   {"warp", "warp.backward", "transpose"});
      check_parity(
          {FUNCTION(warp(in[0], in[1], {WarpPadding::zeros})), {x, channels_last(flow)}, {1}},
          {"warp", "warp.backward"});
      check_parity({FUNCTION(resample2d(in[0], in[1])), {x, with_sigma}, {1}},
                   {"resample2d", "resample2d.backward"});
      check_parity({FUNCTION(resample2d(in[0], in[1], {6, 2})), {slice(x, 1, 1), with_sigma}, {1}},
                   {"resample2d", "resample2d.backward"});
    }
  }
}

TEST_CASE("deform_conv") {
  for (const Device gpu : gpus()) {
    check_parity({FUNCTION(deform_conv(in[0], in[1], in[2], in[3], in[4],
                                       {.padding = 1, .groups = 2, .deformable_groups = 3})),
                  {randn({2, 48, 13, 19}, {gpu}), random_offsets({2, 54, 13, 19}, 2, gpu),
                   randn({10, 24, 3, 3}, {gpu}), randn({10}, {gpu}), rand({2, 27, 13, 19}, {gpu})},
                  {1, 4}},
                 {"deform_conv", "deform_conv.backward"});
    check_parity({FUNCTION(deform_conv(in[0], in[1], in[2], {}, {}, {.stride = 2, .padding = 1})),
                  {randn({2, 35, 5, 9, 11}, {gpu}), random_offsets({2, 81, 3, 5, 6}, 2, gpu),
                   randn({7, 35, 3, 3, 3}, {gpu})},
                  {1}},
                 {"deform_conv", "deform_conv.backward"});
  }
}
