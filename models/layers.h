#pragma once

#include <vistape/engine/graph.h>
#include <vistape/models/module.h>
#include <vistape/ops/activation.h>

namespace vt {

struct ConvLayerOptions {
  Ints kernel_size = 3;
  Ints stride = 1;
  /// If left empty, dilation * (kernel_size - 1) / 2, which keeps the size at stride 1.
  Ints padding = {};
  Ints dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  bool transposed = false;
  /// 2 for images, 3 for volumes.
  int axes = 2;
  /// Scales the Kaiming-normal start; 0 starts the layer at zero.
  double gain = 1;
  Activation activation = {};
  /// For a transposed one: extra size at the far end of each axis.
  Ints output_padding = 0;
};

class Conv : public Module {
 public:
  Conv(const Scope& scope, int64_t in, int64_t out, const ConvLayerOptions& options = {});
  Tensor operator()(const Tensor& x) const;

  ConvLayerOptions settings;
  Tensor weight, bias;
};

struct DeformConvLayerOptions {
  ConvLayerOptions conv = {};
  int64_t deformable_groups = 1;
  bool modulated = true;
};

/// A deformable convolution that predicts its own offsets and mask from its input. It starts as a
/// plain convolution: the offsets at 0, and the mask, which is twice a sigmoid, at 1.
class DeformConv : public Module {
 public:
  DeformConv(const Scope& scope, int64_t in, int64_t out,
             const DeformConvLayerOptions& options = {});
  Tensor operator()(const Tensor& x) const;

  Conv plain;

 private:
  int64_t deformable_groups_, offset_channels_;
  Conv predictor_;
};

/// Starts truncated-normal with deviation 0.02, as in Swin.
class Linear : public Module {
 public:
  Linear(const Scope& scope, int64_t in, int64_t out, bool with_bias = true);
  Tensor operator()(const Tensor& x) const;

  Tensor weight, bias;
};

class BatchNorm : public Module {
 public:
  BatchNorm(const Scope& scope, int64_t channels);
  /// activation(norm(x) + residual), in one pass.
  Tensor operator()(const Tensor& x, Activation activation = {}, const Tensor& residual = {}) const;

  Tensor weight, bias, running_mean, running_var;
  int64_t batches = 1;  ///< As in BatchNormOptions.
};

class GroupNorm : public Module {
 public:
  GroupNorm(const Scope& scope, int64_t groups, int64_t channels, bool affine = true);
  Tensor operator()(const Tensor& x, Activation activation = {}, const Tensor& residual = {}) const;

  Tensor weight, bias;

 private:
  int64_t groups_, channels_;
};

/// As in PyTorch, it has no weight or bias unless asked.
class InstanceNorm : public GroupNorm {
 public:
  InstanceNorm(const Scope& scope, int64_t channels, bool affine = false)
      : GroupNorm(scope, channels, channels, affine) {}
};

class LayerNorm : public Module {
 public:
  LayerNorm(const Scope& scope, int64_t channels);
  Tensor operator()(const Tensor& x) const;

  Tensor weight, bias;
};

/// A convolution without bias, batch norm and, unless switched off, ReLU.
class ConvBlock : public Module {
 public:
  ConvBlock(const Scope& scope, int64_t in, int64_t out, ConvLayerOptions options = {},
            bool with_relu = true);
  /// A residual is added before the ReLU. A temporary x is freed before the norm.
  Tensor operator()(Tensor x, const Tensor& residual = {}) const;
  /// The block on build(parts), a large tensor that is made again in backward instead of kept.
  Tensor on_recomputed(const TensorFunction& build, std::vector<Tensor> parts) const;
  BatchNorm& norm() { return norm_; }

 private:
  Conv conv_;
  BatchNorm norm_;
  Activation activation_;
};

/// GA-Net's residual block around sga.
class SgaBlock : public Module {
 public:
  static constexpr int64_t kGuidesPerChannel = 20;

  SgaBlock(const Scope& scope, int64_t channels);
  /// x is [N, C, D, H, W], and the guide [N, 20 C, H, W], which the block splits and normalises.
  Tensor operator()(const Tensor& x, Tensor guide) const;

 private:
  BatchNorm norm_;
  ConvBlock refine_;
};

struct SwinBlockOptions {
  int64_t heads = 1;
  int64_t window = 7;
  /// By half a window, if both sides of the map exceed the window.
  bool shifted = false;
  double stochastic_depth = 0;
};

/// Window attention and an MLP, each after a layer norm and inside a residual, on [N, H, W, C].
/// Maps of any size are padded to whole windows inside.
class SwinBlock : public Module {
 public:
  SwinBlock(const Scope& scope, int64_t channels, const SwinBlockOptions& options);
  Tensor operator()(const Tensor& x) const;

 private:
  SwinBlockOptions settings_;
  LayerNorm norm1_;
  Tensor bias_table_;
  Linear qkv_, project_;
  LayerNorm norm2_;
  Linear widen_, narrow_;
};

/// [N, H, W, C] -> [N, H / 2, W / 2, 2C], with odd sides padded first.
class PatchMerging : public Module {
 public:
  PatchMerging(const Scope& scope, int64_t channels);
  Tensor operator()(const Tensor& x) const;

 private:
  LayerNorm norm_;
  Linear reduce_;
};

}  // namespace vt
