#include <vistape/models/ganet_toy.h>

#include <optional>

#include <vistape/models/maps.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/ops.h>

namespace vt {
namespace {

constexpr int64_t kStride = 4;
constexpr int64_t kMatching = 16;  // The channels that are compared.
constexpr int64_t kVolume = 8;
constexpr int64_t kLgaTaps = 75;

Tensor activate(const Tensor& x) { return leaky_relu(x, 0.1); }

// The layers that only exist with aggregation.
struct Guided {
  Scope scope;
  Conv context{scope / "context", 32, 32};
  Conv scans{scope / "scans", 32, SgaBlock::kGuidesPerChannel* kVolume, {.kernel = 1, .gain = 0.2}};
  SgaBlock block{scope / "sga", kVolume};
  Conv filters{scope / "filters", 16, kLgaTaps, {.kernel = 1, .gain = 0.02}};
};

}  // namespace

struct GaNetToy::Parts {
  Scope scope;
  bool aggregation;
  Conv to_half{scope / "to_half", 3, 16, {.kernel = 4, .stride = 2}};
  Conv to_quarter{scope / "to_quarter", 16, 32, {.kernel = 4, .stride = 2}};
  Conv deepen{scope / "deepen", 32, 32};
  Conv describe{scope / "describe", 32, kMatching};
  ConvBlock enter{scope / "enter", kMatching, kVolume, {.axes = 3}};
  std::optional<Guided> guided =
      aggregation ? std::optional(Guided{scope / "guided"}) : std::nullopt;
  std::optional<ConvBlock> unguided =
      aggregation ? std::nullopt
                  : std::optional(ConvBlock(scope / "unguided", kVolume, kVolume, {.axes = 3}));
  Conv leave{scope / "leave", kVolume, 1, {.bias = false, .axes = 3, .gain = 0.3}};
  Conv edges{scope / "edges", 16, 16};
  Conv upsampler{scope / "upsampler", 16, 9 * int64_t{4}, {.kernel = 1, .gain = 0.1}};
};

GaNetToy::GaNetToy(const Scope& scope, const GaNetToyOptions& options)
    : Model(scope, {"ganet-toy", Task::stereo, detail::options_by_name(options)}),
      max_disparity_(options.max_disparity),
      parts_(new Parts{scope, options.aggregation}) {
  detail::require_option("ganet-toy", "max_disparity", options.max_disparity, 1);
  if (!parts_->guided) return;
  // Both start as smoothing, with most of the weight on the pixel itself.
  parts_->guided->scans.bias.copy_from(
      reshape(expand(from_values({0.5, 1, 0.2, 0.2, 0.1}, {5}), {4 * kVolume, 5}), {-1}));
  const Tensor tap = arange(kLgaTaps);
  parts_->guided->filters.bias.copy_from(
      where(equal(tap, kLgaTaps / 2), 1.0, where((tap >= 25) & (tap < 50), 0.1, 0.01)));
}

Tensor GaNetToy::prepared(const Tensor& image) const {
  return detail::padded_to_multiple((image - mean(image, {2, 3}, true)) * 4, kStride);
}

std::vector<Tensor> GaNetToy::outputs(const Tensor& left, const Tensor& right) const {
  const Parts& net = *parts_;
  const auto of_left = [&](const Tensor& both) { return slice(both, 0, 0, left.size(0)); };
  const Tensor half = activate(net.to_half(concat({left, right}, 0)));
  const Tensor quarter = activate(net.deepen(activate(net.to_quarter(half))));
  const std::vector<Tensor> descriptors = split(l2_normalize(net.describe(quarter), 1, 1e-3), 2, 0);

  const int64_t levels = (max_disparity_ + kStride - 1) / kStride + 1;
  const std::vector<Tensor> pairs =
      split(concat_volume(descriptors[0], descriptors[1], levels), 2, 1);
  const Tensor agreement = pairs[0] * pairs[1];
  Tensor volume = net.enter(agreement);
  if (net.guided)
    volume = net.guided->block(volume,
                               net.guided->scans(activate(net.guided->context(of_left(quarter)))));
  if (net.unguided) volume = volume + (*net.unguided)(volume);
  // The raw match goes straight into the cost, so that the features learn from the first step.
  const Tensor coarse = squeeze(net.leave(volume) - 4 * sum(agreement, 1, true), 1);

  const Tensor edges = activate(net.edges(of_left(half)));
  Tensor cost = resize(coarse, edges.shape().sub(2));
  if (net.guided) cost = lga(cost, l1_normalize(net.guided->filters(edges), 1));
  const auto in_pixels = [](const Tensor& costs) {
    return unsqueeze(soft_argmin(costs) * kStride, 1);
  };
  const Tensor disparity =
      squeeze(detail::convex_upsample(in_pixels(cost), net.upsampler(edges), 2), 1);
  if (!is_training()) return {disparity};
  return {squeeze(resize(in_pixels(coarse), left.shape().sub(2)), 1), disparity};
}

Tensor GaNetToy::loss_of(const std::vector<Tensor>& outputs, const Tensor& truth) const {
  return detail::ganet_loss(outputs, truth, max_disparity_);
}

}  // namespace vt
