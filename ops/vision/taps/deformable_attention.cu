// The map is all the levels end to end. A head is a group, and a tap is one point in one level.
#include <vistape/core.h>
#include <vistape/ops/local_attention.h>

namespace vt {
namespace {

struct LevelPoints {
  static constexpr int kMostLevels = 16;
  TapDivisor points;
  TapMap levels[kMostLevels] = {};

  VT_HD auto operator()(Tap tap, auto x, auto y, auto weight) const {
    const TapMap level = levels[tap.index / points];
    return level(weight * linear_at(y * level.height - 0.5F), linear_at(x * level.width - 0.5F));
  }
};

// [N, tokens, all the rest].
Tensor flattened(const Tensor& x) {
  return reshape(x, {x.size(0), x.size(1), x.shape().sub(2).numel()});
}

}  // namespace

Tensor deformable_attention(const Tensor& value, const std::vector<Ints>& levels,
                            const Tensor& places, const Tensor& weights) {
  constexpr std::string_view kOp = "deformable_attention";
  require_rank(kOp, "the value", value, 4, "[N, S, heads, D]");
  require_rank(kOp, "the weights", weights, 5, "[N, Q, heads, levels, points]");
  require_rank(kOp, "the places", places, 6, "[N, Q, heads, levels, points, 2]");
  const int64_t count = std::ssize(levels), heads = value.size(2), points = weights.size(4);
  require(count <= LevelPoints::kMostLevels, kOp, "takes at most 16 levels, got ", count);
  require_shape(kOp, "the weights", weights,
                {value.size(0), weights.size(1), heads, count, points});
  require_shape(kOp, "the places", places, weights.shape().followed_by(2));
  LevelPoints rule{points};
  int64_t cells = 0;
  for (int64_t i = 0; i < count; cells += levels[i++].numel()) {
    require(levels[i].rank() == 2, kOp, "a level is {height, width}, got ", levels[i]);
    const Ints sides = per_axis(kOp, "a level's side", levels[i], 2, 1);
    rule.levels[i] = {1, int(sides[0]), int(sides[1]), int(cells)};
  }
  require(cells == value.size(1), kOp, "the levels have ", cells, " cells, but the value is ",
          value.shape());
  return gather_taps(kOp, rule, flattened(value),
                     {value.size(0), weights.size(1), heads * value.size(3)},
                     {.taps = count * points, .groups = heads, .channels_at_end = true},
                     per_tap<2>(flattened(places)), per_tap(flattened(weights)));
}

}  // namespace vt
