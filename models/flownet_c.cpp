#include <vistape/models/flownet_c.h>

#include <vistape/models/maps.h>
#include <vistape/ops/ops.h>

namespace vt {
namespace {

using detail::text;
constexpr double kFlowUnit = 20;

Tensor activate(const Tensor& x) { return leaky_relu(x, 0.1); }

}  // namespace

FlowNetC::FlowNetC(const Scope& scope)
    : Model(scope, {"flownet-c", Task::flow}),
      conv1_(scope / "conv1" / 0, 3, 64, {.kernel = 7, .stride = 2}),
      conv2_(scope / "conv2" / 0, 64, 128, {.kernel = 5, .stride = 2}),
      conv3_(scope / "conv3" / 0, 128, 256, {.kernel = 5, .stride = 2}),
      redirect_(scope / "conv_redir" / 0, 256, 32, {.kernel = 1}),
      conv3_1_(scope / "conv3_1" / 0, 32 + 441, 256),
      predict6_(scope / "predict_flow6", 1024, 2, {.bias = false}) {
  constexpr int64_t kChannels[] = {0, 64, 128, 256, 512, 512, 1024};
  for (int level = 4; level <= 6; ++level) {
    contractions_.emplace_back(
        Conv(scope / text("conv", level) / 0, kChannels[level - 1], kChannels[level],
             {.stride = 2}),
        Conv(scope / text("conv", level, "_1") / 0, kChannels[level], kChannels[level]));
  }
  const ConvLayerOptions doubling = {.kernel = 4, .stride = 2, .bias = false, .transposed = true};
  int64_t below = kChannels[6];
  for (int level = 5; level >= 2; --level) {
    const int64_t grown = int64_t{16} << level;
    const int64_t joined = kChannels[level] + grown + 2;
    refinements_.push_back(
        {{scope / text("deconv", level) / 0, below, grown, doubling},
         {scope / text("upsampled_flow", level + 1, "_to_", level), 2, 2, doubling},
         {scope / text("predict_flow", level), joined, 2, {.bias = false}}});
    below = joined;
  }
}

Tensor FlowNetC::prepared(const Tensor& image) const {
  return detail::padded_to_multiple(image - detail::per_colour(image, 0.411, 0.432, 0.45), 64);
}

std::vector<Tensor> FlowNetC::outputs(const Tensor& first, const Tensor& second) const {
  const Tensor quarter = activate(conv2_(activate(conv1_(concat({first, second}, 0)))));
  const std::vector<Tensor> eighth = split(activate(conv3_(quarter)), 2, 0);
  const Tensor costs =
      correlation(eighth[0], eighth[1], {.pad_size = 20, .max_displacement = 20, .stride2 = 2});

  std::vector<Tensor> skips = {slice(quarter, 0, 0, first.size(0))};
  Tensor x = activate(conv3_1_(activate(concat({redirect_(eighth[0]), costs}, 1))));
  for (const auto& [halve, keep] : contractions_) {
    skips.push_back(x);
    x = activate(keep(activate(halve(x))));
  }

  std::vector<Tensor> flows = {predict6_(x)};
  for (const Refinement& level : refinements_) {
    const Tensor skip = skips.back();
    skips.pop_back();
    const auto fitted = [&](const Tensor& y) {
      return detail::cropped(y, skip.size(2), skip.size(3));
    };
    x = concat({skip, fitted(activate(level.features(x))), fitted(level.flow(flows[0]))}, 1);
    flows.insert(flows.begin(), level.predict(x));
  }
  if (!is_training()) flows.resize(1);
  return flows;
}

Tensor FlowNetC::result_of(const std::vector<Tensor>& outputs) const {
  const Tensor flow = to(outputs[0], options().dtype);
  return resize(flow * kFlowUnit, {4 * flow.size(2), 4 * flow.size(3)});
}

Tensor FlowNetC::loss_of(const std::vector<Tensor>& outputs, const Tensor& truth) const {
  constexpr double kWeights[] = {0.005, 0.01, 0.02, 0.08, 0.32};
  Tensor total = zeros({}, options());
  for (size_t level = 0; level < outputs.size(); ++level) {
    const Tensor& flow = outputs[level];
    const Tensor target =
        detail::pooled_truth(truth, int64_t{4} << level, flow.size(2), flow.size(3)) / kFlowUnit;
    const Tensor known_per_sample = sum(to(isfinite(target), total.dtype())) / (2 * flow.size(0));
    total = total + kWeights[level] * known_per_sample * endpoint_error(flow, target);
  }
  return total;
}

}  // namespace vt
