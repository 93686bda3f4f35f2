#include "parity.h"

TEST_SUITE_BEGIN("gpu_parity");

TEST_CASE("window_attention") {
  for (const Device gpu : gpus()) {
    // Batch, window, shift, heads and head size. The first has more tiles than blocks.
    for (const Shape& c : {Shape{40, 7, 3, 3, 32}, Shape{3, 7, 0, 2, 64}, Shape{3, 4, 2, 5, 16},
                           Shape{1, 8, 7, 1, 40}, Shape{3, 3, 1, 2, 35}, Shape{2, 5, 2, 3, 7}}) {
      const int64_t span = 2 * c[1] - 1;
      check_parity({FUNCTION(window_attention(in[0], in[1], c[3], {c[1], c[2]})),
                    {randn({c[0], 3 * c[1], 5 * c[1], 3 * c[3] * c[4]}, {gpu}),
                     randn({span * span, c[3]}, {gpu})},
                    {1}},
                   if_mma(gpu, {"window_attention.forward", "window_attention.backward"}),
                   {Precision::bf16});
    }
    for (const Shape& c : {Shape{40, 7, 3, 3, 32}, Shape{3, 4, 2, 5, 16}, Shape{2, 5, 2, 3, 7},
                           Shape{40, 8, 7, 1, 40}, Shape{40, 7, 0, 2, 64}}) {
      const int64_t span = 2 * c[1] - 1;
      check_parity({FUNCTION(window_attention(in[0], in[1], c[3], {c[1], c[2]})),
                    {randn({c[0], 3 * c[1], 5 * c[1], 3 * c[3] * c[4]}, {gpu}),
                     randn({span * span, c[3]}, {gpu})}},
                   if_mma(gpu, {"window_attention.forward", "window_attention.backward"}),
                   {Precision::tf32});
    }
  }
}

TEST_CASE("window_attention in large windows") {
  for (const Device gpu : gpus()) {
    // Batch, window, shift, heads and head size. The last is here for its wide heads.
    for (const Shape& c : {Shape{24, 9, 4, 5, 8}, Shape{2, 12, 6, 2, 32}, Shape{1, 12, 0, 3, 35},
                           Shape{1, 13, 12, 1, 7}, Shape{1, 16, 8, 2, 64}, Shape{1, 24, 1, 1, 16},
                           Shape{3, 4, 1, 20, 72}}) {
      const int64_t span = 2 * c[1] - 1;
      check_parity({FUNCTION(window_attention(in[0], in[1], c[3], {c[1], c[2]})),
                    {randn({c[0], 2 * c[1], 3 * c[1], 3 * c[3] * c[4]}, {gpu}),
                     randn({span * span, c[3]}, {gpu})},
                    {1}},
                   if_mma(gpu, {"attention.forward", "attention.queries", "attention.keys"}),
                   {Precision::tf32, Precision::bf16});
    }
  }
}

TEST_CASE("window_attention in a single row or column of large windows") {
  for (const Device gpu : gpus()) {
    for (const Shape& map : {Shape{2, 9, 27}, Shape{2, 27, 9}, Shape{2, 9, 9}}) {
      check_parity({FUNCTION(window_attention(in[0], in[1], 2, {9, 4})),
                    {randn(map.followed_by(48), {gpu}), randn({17 * 17, 2}, {gpu})}},
                   if_mma(gpu, {"attention.forward"}), {Precision::tf32});
    }
  }
}

TEST_CASE("window_attention by matrix products, where no fused kernel fits") {
  for (const Device gpu : gpus()) {
    check_parity({FUNCTION(window_attention(in[0], in[1], 2, {12, 6})),
                  {randn({2, 24, 36, 3 * 2 * 136}, {gpu}), randn({23 * 23, 2}, {gpu})},
                  {1}},
                 {});
  }
}

TEST_CASE("window_partition, window_merge and concat_volume") {
  for (const Device gpu : gpus()) {
    check_parity({FUNCTION(window_partition(in[0], {7, 3})), {randn({3, 14, 21, 96}, {gpu})}},
                 {"window_partition"});
    check_parity({FUNCTION(window_merge(in[0], 10, 5, {5, 4})), {randn({6, 5, 5, 8}, {gpu})}},
                 {"window_merge"});
    check_parity({FUNCTION(concat_volume(in[0], in[1], 9)),
                  {randn({2, 24, 5, 13}, {gpu}), randn({2, 24, 5, 13}, {gpu})}},
                 {"concat_volume"});
  }
}
