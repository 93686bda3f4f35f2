#include "parity.h"

TEST_SUITE_BEGIN("gpu_parity");

TEST_CASE("depthwise convolution") {
  struct Case {
    Shape x, kernel;
    Ints stride, padding, dilation;
  };
  const Case cases[] = {{{3, 44, 13, 19}, {7, 7}, 1, 3, 1},
                        {{2, 35, 9, 21}, {5, 5}, 2, 2, 1},
                        {{2, 8, 11, 37}, {3, 17}, {3, 2}, {0, 9}, 1},
                        {{1, 6, 15, 53}, {4, 6}, {2, 3}, {7, 1}, {2, 3}},
                        {{2, 12, 45}, {9}, 1, 20, 2}};
  for (const Device device : devices()) {
    for (const Case& c : cases) {
      const int64_t channels = c.x[1];
      const ConvOptions options{c.stride, c.padding, c.dilation, channels};
      check_parity(
          {FUNCTION(conv(in[0], in[1], in[2], options)),
           {randn(c.x, {device}), randn(Shape{channels, 1}.followed_by(c.kernel), {device}),
            randn({channels}, {device})}},
          {"conv.depthwise"}, kTuned, false);
    }
    check_parity({FUNCTION(conv_transpose(in[0], in[1], {}, {.stride = 2, .groups = 20})),
                  {randn({2, 20, 7, 11}, {device}), randn({20, 1, 4, 4}, {device})}},
                 {"conv.depthwise"}, kTuned, false);
  }
}
