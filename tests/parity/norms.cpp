#include "parity.h"

TEST_SUITE_BEGIN("gpu_parity");

TEST_CASE("the norms") {
  for (const Device gpu : gpus()) {
    const Inputs inputs = {randn({3, 32, 21, 32}, {gpu}), randn({32}, {gpu}), randn({32}, {gpu})};
    check_parity({FUNCTION(batch_norm(in[0], in[1], in[2], {}, {})), inputs, {1, 2}},
                 {"batch_norm", "batch_norm.backward"});
    check_parity({FUNCTION(layer_norm(in[0], in[1], in[2])), inputs, {1, 2}},
                 {"layer_norm", "layer_norm.backward"});
  }
}
