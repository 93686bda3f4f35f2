#pragma once

#include <vistape/models/layers.h>
#include <vistape/models/model.h>

namespace vt {

struct SwinOptions {
  int64_t classes = 1000;
  /// The last block's chance of being skipped in training; earlier ones have less.
  double stochastic_depth = 0;
  /// For framed_image: the side of the images that it was trained on, and the share of a photograph
  /// that they show. The network itself takes any size.
  int64_t image_size = 224;
  double crop_share = 0.9;
  /// If not 0, their width; image_size is then their height.
  int64_t image_width = 0;

  OptionFields fields() {
    return {{"classes", &classes},
            {"stochastic_depth", &stochastic_depth},
            {"image_size", &image_size},
            {"crop_share", &crop_share},
            {"image_width", &image_width}};
  }
};

struct SwinToyOptions {
  SwinOptions swin = {.classes = 6, .image_size = 32, .crop_share = 1};
  /// The first stage's channels; a multiple of 32.
  int64_t width = 32;

  OptionFields fields() {
    OptionFields all = swin.fields();
    all.emplace_back("width", &width);
    return all;
  }
};

///   image -> patches -> stages of Swin blocks, with patch merging between -> mean -> logits
class Swin : public Model {
 public:
  struct Design {
    std::string name;
    /// Heads in the first stage; each later one has twice the heads and channels.
    int64_t channels, heads, window;
    std::vector<int64_t> depths;
    /// Two convolution blocks come before the patches.
    bool has_stem = false;
    /// Saved with the weights, beside the SwinOptions.
    ModelOptions extra = {};
  };

  Swin(const Scope& scope, const Design& design, const SwinOptions& options);
  std::vector<Tensor> outputs(const Tensor& image, const Tensor& unused) const override;

 private:
  Tensor prepared(const Tensor& image) const override;
  Tensor loss_of(const std::vector<Tensor>& outputs, const Tensor& truth) const override;

  std::vector<ConvBlock> stem_;
  Conv embed_;
  LayerNorm embed_norm_;
  std::vector<std::vector<SwinBlock>> stages_;
  std::vector<PatchMerging> mergers_;
  LayerNorm norm_;
  Linear head_;
};

/// Swin-T (Liu et al., 2021), with the tensor names of timm's swin_tiny_patch4_window7_224.
class SwinT final : public Swin {
 public:
  explicit SwinT(const Scope& scope, const SwinOptions& options = {})
      : Swin(scope, {"swin-t", 96, 3, 7, {2, 2, 6, 2}}, options) {}
};

/// Two stages for images of about 32 pixels. The stem lets it learn in a minute on a CPU.
class SwinToy final : public Swin {
 public:
  explicit SwinToy(const Scope& scope, const SwinToyOptions& options = {});
};

}  // namespace vt
