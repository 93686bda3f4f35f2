#pragma once

#include <optional>

#include <vistape/models/layers.h>
#include <vistape/models/model.h>

namespace vt {

struct FlowNetToyOptions {
  /// The decoder's channels.
  int64_t width = 64;
  /// Warp by Gaussian resampling, with a sigma that the network predicts for each pixel.
  bool gaussian = false;
  /// End the decoder with a deformable convolution.
  bool deformable = false;

  OptionFields fields() {
    return {{"width", &width}, {"gaussian", &gaussian}, {"deformable", &deformable}};
  }
};

/// Coarse to fine over an image pyramid. Every level uses the same encoder and decoder, so a model
/// trained on small crops follows the larger motions of a large image by using more levels.
///
///   images -> encoder -> warp the second by the flow so far -> correlate -> decoder -> add to flow
class FlowNetToy final : public Model {
 public:
  explicit FlowNetToy(const Scope& scope, const FlowNetToyOptions& options = {});

  /// The flow after each step, in its own level's pixels, and last at full size.
  std::vector<Tensor> outputs(const Tensor& first, const Tensor& second) const override;

 private:
  struct Features {
    Tensor context, first, second;
  };
  struct Estimate {
    Tensor flow, notes, hidden;
  };

  Tensor prepared(const Tensor& image) const override;
  Tensor loss_of(const std::vector<Tensor>& outputs, const Tensor& truth) const override;
  Features encode(const Tensor& both_images) const;
  Estimate refine(const Features& features, const Estimate& estimate) const;

  bool gaussian_;
  std::vector<Conv> encoder_, decoder_;
  Conv describe_, enter_, leave_, upsampler_;
  std::optional<DeformConv> deformable_;
};

}  // namespace vt
