#include <numeric>

#include <vistape/models/support/maps.h>
#include <vistape/models/swin.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/ops.h>

namespace vt {
namespace {

constexpr int64_t kPatch = 4;

int64_t last_channels(const Swin::Design& design) {
  require(!design.depths.empty() && design.depths.size() <= 8, design.name,
          "needs 1 to 8 stages, got ", design.depths.size());
  return design.channels << (design.depths.size() - 1);
}

ModelInfo info_of(const Swin::Design& design, const SwinOptions& options) {
  ModelInfo info{design.name, Task::classes, detail::options_by_name(options)};
  info.options.insert(design.extra.begin(), design.extra.end());
  return info;
}

Swin::Design toy_design(int64_t width) {
  require(width > 0 && width % 32 == 0, "swin-toy", "width must be a positive multiple of 32, got ",
          width);
  return {"swin-toy", width, width / 32, 4, {2, 2}, true, {{"width", width}}};
}

}  // namespace

SwinToy::SwinToy(const Scope& scope, const SwinToyOptions& options)
    : Swin(scope, toy_design(options.width), options.swin) {}

Swin::Swin(const Scope& scope, const Design& design, const SwinOptions& options)
    : Model(scope, info_of(design, options)),
      embed_(scope / "patch_embed.proj", design.has_stem ? design.channels : 3, design.channels,
             design.has_stem
                 ? ConvLayerOptions{.kernel_size = 4, .stride = 2}
                 : ConvLayerOptions{.kernel_size = kPatch, .stride = kPatch, .padding = 0}),
      embed_norm_(scope / "patch_embed.norm", design.channels),
      norm_(scope / "norm", last_channels(design)),
      head_(scope / "head.fc", last_channels(design), options.classes) {
  require_option(design.name, "classes", options.classes, 1);
  require(options.stochastic_depth >= 0 && options.stochastic_depth < 1, design.name,
          "stochastic_depth must be at least 0 and under 1, got ", options.stochastic_depth);
  if (design.has_stem) {
    stem_ = {{scope / "stem" / 0, 3, design.channels / 2},
             {scope / "stem" / 1,
              design.channels / 2,
              design.channels,
              {.kernel_size = 4, .stride = 2}}};
  }

  const double last_block =
      std::max(1.0, std::accumulate(design.depths.begin(), design.depths.end(), -1.0));
  double block = 0;
  for (int64_t stage = 0; stage < std::ssize(design.depths); ++stage) {
    const Scope place = scope / "layers" / stage;
    if (stage > 0) mergers_.emplace_back(place / "downsample", design.channels << (stage - 1));
    stages_.emplace_back();
    for (int64_t i = 0; i < design.depths[stage]; ++i, ++block) {
      stages_.back().push_back({place / "blocks" / i,
                                design.channels << stage,
                                {design.heads << stage, design.window, i % 2 == 1,
                                 options.stochastic_depth * block / last_block}});
    }
  }
}

Tensor Swin::prepared(const Tensor& image) const {
  const Tensor centred = image - detail::per_colour(image, 0.485, 0.456, 0.406);
  return pad_to_multiple(centred / detail::per_colour(image, 0.229, 0.224, 0.225), kPatch,
                         {.value = 0});
}

std::vector<Tensor> Swin::outputs(const Tensor& image, const Tensor&) const {
  Tensor x = image;
  for (const ConvBlock& block : stem_) x = block(x);
  x = embed_norm_(permute(embed_(x), {0, 2, 3, 1}));
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    if (stage > 0) x = mergers_[stage - 1](x);
    for (const SwinBlock& block : stages_[stage]) x = block(x);
  }
  return {to(head_(mean(norm_(x), {1, 2})), options().dtype)};
}

Tensor Swin::loss_of(const std::vector<Tensor>& outputs, const Tensor& truth) const {
  return cross_entropy(outputs[0], truth);
}

}  // namespace vt
