#include <cmath>
#include <optional>

#include <vistape/models/cascade.h>
#include <vistape/models/cascade/clues.h>
#include <vistape/models/layers.h>
#include <vistape/models/support/maps.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/ops.h>
#include <vistape/ops/pointwise.h>

namespace vt {
namespace detail::cascade {

constexpr int64_t kCoarsest = 16;  // Image pixels to a cell.
constexpr int64_t kImageChannels = 8, kNeighbours = 9;
// Beyond this, lookups are faster computing their own correlations.
constexpr int64_t kMostPairBytes = 32 << 20;

struct LevelPlan {
  int64_t width, descriptor;
  int64_t pyramid_levels, radius;
  int rings;           // Of neighbours whose estimates the cell sees.
  int64_t iterations;  // For six at the coarsest level.
  std::vector<int64_t> dilations;
};

// From coarse to fine.
std::vector<LevelPlan> plans_for(bool stereo) {
  if (stereo)
    return {{128, 64, 2, 4, 3, 6, {1, 3, 7}},
            {96, 64, 3, 4, 3, 4, {1, 3}},
            {64, 32, 4, 4, 3, 4, {1, 2}},
            {32, 16, 2, 3, 2, 1, {1}}};
  return {{128, 64, 3, 3, 2, 6, {1, 3, 5}},
          {96, 64, 3, 3, 2, 4, {1, 2}},
          {64, 32, 1, 3, 2, 2, {1, 2}},
          {32, 16, 1, 1, 1, 1, {1}}};
}

struct Merge {
  VT_HD auto operator()(auto... terms) const { return relu((... + terms)); }
};

struct Gate {
  VT_HD auto operator()(auto gate, auto fresh, auto hidden) const {
    return hidden + sigmoid(gate) * (tanh(fresh) - hidden);
  }
};

ConvLayerOptions rectified(ConvLayerOptions options = {}) {
  options.activation = Activation::relu();
  return options;
}

ConvLayerOptions summand(int64_t kernel_size, bool bias = false) {
  return {.kernel_size = kernel_size, .bias = bias, .gain = 0.5};
}

std::optional<Conv> bridge(const Scope& scope, int64_t coarser, int64_t width) {
  if (coarser == 0) return {};
  return Conv(scope / "from_coarser", coarser, width, {.kernel_size = 1, .gain = 0.3});
}

// One level of a U-shaped encoder, which both images go through. In revision 1, training silences
// most of its channels for good; norms and a leak keep them at work.
struct EncoderStage {
  EncoderStage(const Scope& scope, int64_t finer, int64_t width, int64_t coarser, bool is_revised)
      : revised(is_revised),
        enter(scope / "enter", finer, width, activated({.kernel_size = 4, .stride = 2})),
        mix(scope / "mix", width, width, activated({})),
        leave(scope / "leave", width, width, activated({.dilation = coarser > 0 ? 1 : 2})),
        from_coarser(bridge(scope, coarser, width)) {
    if (finer > kImageChannels) remix = Conv(scope / "remix", width, width, summand(3, true));
  }

  ConvLayerOptions activated(const ConvLayerOptions& options) const {
    return revised ? leaky(options) : rectified(options);
  }
  static Tensor normed(const Conv& layer, const Tensor& x) {
    const ConvLayerOptions& s = layer.settings;
    return instance_norm(conv(x, layer.weight, {}, {s.stride, s.padding}), {}, layer.bias,
                         {.eps = 1e-2, .activation = s.activation});
  }

  Tensor down(Tensor x) const {
    if (!remix) return mix(enter(x));
    x = revised ? normed(enter, x) : enter(x);
    return revised ? x + (*remix)(normed(mix, x))
                   : pointwise("merge", Merge{}, x, (*remix)(mix(x)));
  }
  Tensor up(const Tensor& x, const Tensor& coarse) const {
    return leave(from_coarser ? x + resize((*from_coarser)(coarse), x.shape().sub(2)) : x);
  }

  bool revised;
  Conv enter, mix, leave;
  std::optional<Conv> from_coarser, remix;
};

struct State {
  Tensor field, hidden;
  Tensor trust;  // The logit of the confidence, to which each level adds.
};

// The recurrent cell of one level.
class Level {
 public:
  Level(const Scope& scope, const LevelPlan& plan, int64_t coarser, int64_t axes, bool revised)
      : plan_(plan),
        axes_(axes),
        revised_(revised),
        describe_(scope / "describe", plan.width, plan.descriptor, {.kernel_size = 1}),
        context_(scope / "context", plan.width, plan.width, summand(coarser > 0 ? 3 : 1, true)),
        from_clues_(scope / "from_clues", clue_count(), plan.width, summand(1)),
        from_hidden_(scope / "from_hidden", plan.width, plan.width, summand(coarser > 0 ? 3 : 1)),
        gate_(scope / "gate", plan.width, plan.width, summand(1)),
        fresh_(scope / "fresh", plan.width, plan.width, summand(1)),
        // Spare outputs fill these two to whole packs. The upsampler's four are the trust.
        head_(scope / "head", plan.width, 16, {.gain = 0.05}),
        upsampler_(scope / "upsampler", plan.width, 40, {.gain = 0.1}),
        from_coarser_(bridge(scope, coarser, plan.width)) {
    for (const int64_t dilation : plan.dilations) {
      ConvLayerOptions options = revised ? summand(3) : rectified();
      options.dilation = dilation;
      body_.emplace_back(scope / "body" / std::ssize(body_), plan.width, plan.width, options);
    }
  }

  /// Of each image, with a length that makes the correlation four times their cosine.
  std::vector<Tensor> descriptors(const Tensor& both) const {
    return split(l2_normalize(describe_(both), 1, 1e-3) * (2 * std::pow(plan_.descriptor, 0.25)), 2,
                 0);
  }

  /// Takes the coarser level's state, and gives the finer one's. `note` sees each estimate.
  State refined(State state, const Tensor& features, const std::vector<Tensor>& descriptors,
                int64_t iterations, const std::function<void(const Tensor&)>& note) const {
    auto& [field, hidden, trust] = state;
    const Tensor context = context_(features);
    hidden = from_coarser_ ? resize((*from_coarser_)(hidden), context.shape().sub(2))
                           : zeros(context.shape(), context.options(kNhwc));
    const CorrelationPyramid pyramid(
        descriptors[0], descriptors[1],
        {plan_.pyramid_levels, plan_.radius, axes_ == 1, kMostPairBytes});
    const Tensor pixels =
        slice(pixel_grid(field.size(2), field.size(3), field.options()), 1, 0, axes_);
    for (int64_t i = 0; i < std::max<int64_t>(iterations * plan_.iterations / 6, 1); ++i) {
      field = detach(field);  // Each iteration learns to mend what it is given.
      const Tensor costs = pyramid(axes_ == 1 ? pixels - field : pixels + field);
      // The clues of rest take channels that were padding.
      const Tensor clues =
          joined({costs, contrasts(field, plan_.rings, revised_, costs.dtype())}, 1, 8);
      Tensor x = pointwise("merge", Merge{}, from_clues_(clues), from_hidden_(hidden), context);
      for (const Conv& layer : body_)
        x = revised_ ? pointwise("merge", Merge{}, x, layer(x)) : layer(x);
      hidden = pointwise("gate", Gate{}, gate_(x), fresh_(x), hidden);
      // A pixel can take a neighbour's value outright, which keeps edges sharp.
      const std::vector<Tensor> head = split(head_(hidden), {kNeighbours, axes_, 7 - axes_}, 1);
      note(field = convex_upsample(field, head[0], 1) + to(head[1], field.options()));
    }
    const std::vector<Tensor> finer = split(upsampler_(hidden), {4 * kNeighbours, 4}, 1);
    field = convex_upsample(2 * field, finer[0], 2);
    if (revised_) {
      const Tensor own = to(pixel_shuffle(finer[1], 2), field.options());
      trust = trust.defined() ? resize(trust, own.shape().sub(2)) + own : own;
    }
    note(revised_ ? concat({field, trust}, 1) : field);
    return state;
  }

 private:
  int64_t clue_count() const {
    const int64_t across = 2 * plan_.radius + 1;
    const int64_t costs = plan_.pyramid_levels * across * (axes_ == 1 ? 1 : across);
    return costs + shortfall(costs, 8) + 8 * axes_ * plan_.rings;
  }

  LevelPlan plan_;
  int64_t axes_;
  bool revised_;
  Conv describe_, context_, from_clues_, from_hidden_, gate_, fresh_, head_, upsampler_;
  std::optional<Conv> from_coarser_;
  std::vector<Conv> body_;
};

}  // namespace detail::cascade

using namespace detail::cascade;

// From coarse to fine.
struct Cascade::Parts {
  std::vector<EncoderStage> stages;
  std::vector<Level> levels;
};

Cascade::Cascade(const Scope& scope, ModelInfo info) : Model(scope, std::move(info)) {
  for (const auto& [name, value] : this->info().options)
    require_option(this->info().name, name, static_cast<int64_t>(value), 1);
  const double revision = this->info().options.at("revision");
  require(revision <= 2, this->info().name, "revision must be 1 or 2, got ", revision);
  const std::vector<LevelPlan> plans = plans_for(axes() == 1);
  // By another name, so that neither revision takes the other's weights.
  const Scope encoder = scope / (revision == 2 ? "encoder" : "stages");
  Parts parts;
  for (int64_t i = 0; i < std::ssize(plans); ++i) {
    const int64_t coarser = i == 0 ? 0 : plans[i - 1].width;
    const int64_t finer = i + 1 == std::ssize(plans) ? kImageChannels : plans[i + 1].width;
    parts.stages.emplace_back(encoder / i, finer, plans[i].width, coarser, revision == 2);
    parts.levels.emplace_back(scope / "levels" / i, plans[i], coarser, axes(), revision == 2);
  }
  parts_ = std::make_shared<Parts>(std::move(parts));
}

Tensor Cascade::prepared(const Tensor& image) const {
  return detail::with_local_detail(pad_to_multiple(image, kCoarsest));
}

std::vector<Tensor> Cascade::outputs(const Tensor& first, const Tensor& second) const {
  require(first.size(2) % kCoarsest == 0 && first.size(3) % kCoarsest == 0, info().name,
          "outputs() needs sides that 16 divides, got ", first.shape());
  // Estimates have farther to spread in whole images than in training's crops.
  const int64_t iterations = int64_t(info().options.at("iterations")) * (is_training() ? 2 : 3) / 2;
  std::vector<Tensor> maps;
  for (auto stage = parts_->stages.rbegin(); stage != parts_->stages.rend(); ++stage)
    maps.push_back(stage->down(maps.empty() ? concat({first, second}, 0) : maps.back()));

  std::vector<Tensor> estimates;
  const auto note = [&](const Tensor& field) {
    if (!is_training()) estimates.clear();
    estimates.push_back(field);
  };
  State state;
  Tensor both;
  for (size_t i = 0; !maps.empty(); ++i, maps.pop_back()) {
    both = parts_->stages[i].up(maps.back(), both);
    const std::vector<Tensor> views = parts_->levels[i].descriptors(both);
    if (i == 0 && info().task == Task::stereo) {
      const Tensor matches =
          correlation_volume(views[0], views[1], ceil_div(max_disparity(), kCoarsest) + 1);
      constexpr double kSharpness = 24;  // Makes the logits 12 times the cosine.
      note(state.field = unsqueeze(soft_argmin(squeeze(matches, 1) * -kSharpness), 1));
    } else if (i == 0) {
      state.field = zeros(views[0].shape().with(1, 2), options());
      if (info().options.at("revision") == 2) {
        note(detail::global_matches(views[0], views[1], is_training()));
        state.field += detail::far_shift(detach(estimates.back()));
      }
    }
    state = parts_->levels[i].refined(std::move(state), slice(both, 0, 0, first.size(0)), views,
                                      iterations, note);
  }
  return estimates;
}

Tensor Cascade::result_of(const std::vector<Tensor>& outputs) const {
  const Tensor field = slice(outputs.back(), 1, 0, axes());
  return axes() == 2 ? field : relu(squeeze(field, 1));
}

Tensor Cascade::confidence_of(const std::vector<Tensor>& outputs) const {
  if (outputs.back().size(1) == axes()) return {};
  return sigmoid(squeeze(slice(outputs.back(), 1, axes()), 1));
}

}  // namespace vt
