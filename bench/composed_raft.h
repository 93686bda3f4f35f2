#pragma once

#include <vistape/vistape.h>

namespace vt::bench {

/// RAFT-small as a newcomer would compose it from everyday ops. It times the general
/// paths, so it must not be tuned.
class ComposedRaft : public Model {
 public:
  explicit ComposedRaft(const Scope& scope)
      : Model(scope, {"raft-composed", Task::flow}),
        features_(scope / "features", 128, true),
        context_(scope / "context", 160, false),
        from_costs_(scope / "from_costs", 196, 96, {.kernel_size = 1}),
        from_flow1_(scope / "from_flow1", 2, 64, {.kernel_size = 7}),
        from_flow2_(scope / "from_flow2", 64, 32),
        motion_(scope / "motion", 128, 80),
        update_(scope / "update", 242, 96),
        reset_(scope / "reset", 242, 96),
        candidate_(scope / "candidate", 242, 96),
        head1_(scope / "head1", 96, 128),
        head2_(scope / "head2", 128, 2, {.gain = 0.1}) {}

  std::vector<Tensor> outputs(const Tensor& first, const Tensor& second) const override {
    const Tensor a = features_(first), b = features_(second);
    const int64_t n = a.size(0), height = a.size(2), width = a.size(3);
    const auto rows = [&](const Tensor& x) { return transpose(reshape(x, {n, 128, -1}), 1, 2); };
    const Tensor pairs = matmul(rows(a), rows(b), {.transpose_b = true}) / std::sqrt(128.0);
    std::vector<Tensor> pyramid = {reshape(pairs, {-1, 1, height, width})};
    while (pyramid.size() < 4) pyramid.push_back(avg_pool(pyramid.back(), 2));

    const Tensor start = context_(first), context = relu(slice(start, 1, 96));
    Tensor hidden = tanh(slice(start, 1, 0, 96)), flow = zeros({n, 2, height, width}, options());
    const Tensor pixels =
        stack({expand(arange(width, options()), {height, width}),
               expand(reshape(arange(height, options()), {-1, 1}), {height, width})});
    std::vector<Tensor> flows;
    for (int i = 0; i < 12; ++i) {
      flow = detach(flow);
      const Tensor costs = relu(from_costs_(looked_up(pyramid, flow + pixels)));
      const Tensor moves = relu(from_flow2_(relu(from_flow1_(flow))));
      const Tensor input =
          concat({context, relu(motion_(concat({costs, moves}, 1))), to(flow, costs.dtype())}, 1);
      const Tensor both = concat({hidden, input}, 1), gate = sigmoid(update_(both));
      const Tensor fresh = tanh(candidate_(concat({sigmoid(reset_(both)) * hidden, input}, 1)));
      hidden = (1 - gate) * hidden + gate * fresh;
      flow = flow + head2_(relu(head1_(hidden)));
      flows.push_back(resize(8 * flow, {8 * height, 8 * width}, {.align_corners = true}));
    }
    return flows;
  }

 protected:
  Tensor prepared(const Tensor& image) const override { return 2 * image - 1; }

  Tensor loss_of(const std::vector<Tensor>& flows, const Tensor& truth) const override {
    Tensor total = zeros({}, options());
    for (const Tensor& flow : flows) total = 0.8 * total + l1_loss(flow, truth);
    return total;
  }

 private:
  struct Encoder {
    struct Block {
      Conv narrow, mix, widen;
      std::optional<Conv> shortcut;
    };

    Encoder(const Scope& scope, int64_t out, bool with_norm)
        : normalises(with_norm),
          enter(scope / "enter", 3, 32, {.kernel_size = 7, .stride = 2}),
          leave(scope / "leave", 96, out, {.kernel_size = 1, .gain = 0.1}) {
      for (int64_t i = 0, in = 32; i < 6; ++i) {
        const Scope at = scope / i;
        const int64_t width = 32 * (1 + i / 2), stride = width == in ? 1 : 2;
        blocks.push_back({Conv(at / 0, in, width / 4, {.kernel_size = 1}),
                          Conv(at / 1, width / 4, width / 4, {.stride = stride}),
                          Conv(at / 2, width / 4, width, {.kernel_size = 1}),
                          {}});
        if (stride > 1)
          blocks.back().shortcut = Conv(at / 3, in, width, {.kernel_size = 1, .stride = 2});
        in = width;
      }
    }

    Tensor normed(const Tensor& x) const {
      if (!normalises) return x;
      return (x - mean(x, {2, 3}, true)) / sqrt(variance(x, {2, 3}, true) + 1e-5);
    }

    Tensor operator()(const Tensor& image) const {
      Tensor x = relu(normed(enter(image)));
      for (const auto& [narrow, mix, widen, shortcut] : blocks) {
        const Tensor branch = relu(normed(widen(relu(normed(mix(relu(normed(narrow(x)))))))));
        x = relu((shortcut ? normed((*shortcut)(x)) : x) + branch);
      }
      return leave(x);
    }

    bool normalises;
    Conv enter, leave;
    std::vector<Block> blocks;
  };

  // Each pixel's costs are a one-channel map, from which warp cuts a window of 7x7.
  static Tensor looked_up(const std::vector<Tensor>& pyramid, const Tensor& places) {
    Tensor centres = reshape(permute(places, {0, 2, 3, 1}), {-1, 2, 1, 1});
    std::vector<Tensor> windows;
    for (const Tensor& level : pyramid) {
      const Tensor window =
          warp(level, expand(centres - 3, {centres.size(0), 2, 7, 7}), {WarpPadding::zeros});
      windows.push_back(reshape(window, {places.size(0), places.size(2), places.size(3), 49}));
      centres = centres / 2;
    }
    return permute(concat(windows, 3), {0, 3, 1, 2});
  }

  Encoder features_, context_;
  Conv from_costs_, from_flow1_, from_flow2_, motion_, update_, reset_, candidate_, head1_, head2_;
};

}  // namespace vt::bench
