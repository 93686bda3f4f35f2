#include <cmath>

#include <vistape/models/layers.h>
#include <vistape/models/support/maps.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/ops.h>
#include <vistape/tensor/random.h>

namespace vt {
namespace {

ConvLayerOptions completed(ConvLayerOptions options) {
  require(options.axes >= 1 && options.axes <= 3, "Conv", "axes must be 1, 2 or 3, got ",
          options.axes);
  options.kernel_size = per_axis("Conv", "kernel_size", options.kernel_size, options.axes, 1);
  options.dilation = per_axis("Conv", "dilation", options.dilation, options.axes, 1);
  if (options.padding.rank() > 0) return options;
  for (int axis = 0; axis < options.axes; ++axis)
    options.padding.push_back(options.dilation[axis] * (options.kernel_size[axis] - 1) / 2);
  return options;
}

ConvLayerOptions without_bias(ConvLayerOptions options) {
  options.bias = false;
  return options;
}

ConvLayerOptions starting_at_zero(const ConvLayerOptions& like) {
  return {.kernel_size = like.kernel_size,
          .stride = like.stride,
          .padding = like.padding,
          .dilation = like.dilation,
          .axes = like.axes,
          .gain = 0};
}

Tensor swin_start(const Shape& shape, const Scope& scope) {
  return truncated_randn(shape, 2, scope.options()) * 0.02;
}

// Zeros at the bottom and right of [N, H, W, C].
Tensor tokens_padded(const Tensor& x, int64_t multiple) {
  return pad(x, {0, 0, 0, detail::shortfall(x.size(2), multiple), 0,
                 detail::shortfall(x.size(1), multiple)});
}

}  // namespace

Conv::Conv(const Scope& scope, int64_t in, int64_t out, const ConvLayerOptions& options)
    : Module(scope), settings(completed(options)) {
  const int64_t groups = options.groups;
  require(in > 0 && out > 0 && groups > 0 && in % groups == 0 && out % groups == 0, "Conv",
          "channels must be positive multiples of groups, got ", in, " to ", out, " in ", groups,
          " group(s)");
  require(options.transposed || options.output_padding == Ints(0), "Conv",
          "output_padding is for a transposed convolution");
  const Shape shape = (options.transposed ? Shape{in, out / groups} : Shape{out, in / groups})
                          .followed_by(settings.kernel_size);
  const double deviation = options.gain * std::sqrt(2 / static_cast<double>(shape.sub(1).numel()));
  weight =
      scope.parameter("weight", randn(shape, scope.options(Layout::channels_last)) * deviation);
  if (options.bias) bias = scope.parameter("bias", zeros({out}));
}

Tensor Conv::operator()(const Tensor& x) const {
  const ConvLayerOptions& s = settings;
  if (s.transposed)
    return conv_transpose(
        x, weight, bias,
        {s.stride, s.padding, s.output_padding, s.dilation, s.groups, s.activation});
  return conv(x, weight, bias, {s.stride, s.padding, s.dilation, s.groups, s.activation});
}

DeformConv::DeformConv(const Scope& scope, int64_t in, int64_t out,
                       const DeformConvLayerOptions& options)
    : Module(scope),
      plain(scope, in, out, options.conv),
      deformable_groups_(options.deformable_groups),
      offset_channels_(deformable_groups_ * plain.settings.kernel_size.numel() * options.conv.axes),
      predictor_(scope / "conv_offset", in,
                 offset_channels_ + (options.modulated ? offset_channels_ / options.conv.axes : 0),
                 starting_at_zero(plain.settings)) {
  require(!options.conv.transposed && options.conv.activation.is_none(), "DeformConv",
          "cannot be transposed or have an activation of its own");
}

Tensor DeformConv::operator()(const Tensor& x) const {
  const Tensor fields = predictor_(x);
  const Tensor mask = fields.size(1) > offset_channels_
                          ? 2 * sigmoid(slice(fields, 1, offset_channels_))
                          : Tensor();
  const ConvLayerOptions& s = plain.settings;
  return deform_conv(x, slice(fields, 1, 0, offset_channels_), plain.weight, plain.bias, mask,
                     {s.stride, s.padding, s.dilation, s.groups, deformable_groups_});
}

Linear::Linear(const Scope& scope, int64_t in, int64_t out, bool with_bias)
    : Module(scope),
      weight(scope.parameter("weight", swin_start({out, in}, scope))),
      bias(with_bias ? scope.parameter("bias", zeros({out})) : Tensor()) {}

Tensor Linear::operator()(const Tensor& x) const { return linear(x, weight, bias); }

BatchNorm::BatchNorm(const Scope& scope, int64_t channels)
    : Module(scope),
      weight(scope.parameter("weight", ones({channels}))),
      bias(scope.parameter("bias", zeros({channels}))),
      running_mean(scope.buffer("running_mean", zeros({channels}))),
      running_var(scope.buffer("running_var", ones({channels}))) {}

Tensor BatchNorm::operator()(const Tensor& x, Activation activation, const Tensor& residual) const {
  return batch_norm(x, weight, bias, running_mean, running_var,
                    {.training = updates("running_mean"),
                     .residual = residual,
                     .activation = activation,
                     .batches = batches});
}

GroupNorm::GroupNorm(const Scope& scope, int64_t groups, int64_t channels, bool affine)
    : Module(scope),
      weight(affine ? scope.parameter("weight", ones({channels})) : Tensor()),
      bias(affine ? scope.parameter("bias", zeros({channels})) : Tensor()),
      groups_(groups),
      channels_(channels) {}

Tensor GroupNorm::operator()(const Tensor& x, Activation activation, const Tensor& residual) const {
  require(x.rank() >= 2 && x.size(1) == channels_, "GroupNorm", "the input must be [N, ", channels_,
          ", ...], got ", x.shape());
  return group_norm(x, groups_, weight, bias, {.activation = activation, .residual = residual});
}

LayerNorm::LayerNorm(const Scope& scope, int64_t channels)
    : Module(scope),
      weight(scope.parameter("weight", ones({channels}))),
      bias(scope.parameter("bias", zeros({channels}))) {}

Tensor LayerNorm::operator()(const Tensor& x) const { return layer_norm(x, weight, bias); }

ConvBlock::ConvBlock(const Scope& scope, int64_t in, int64_t out, ConvLayerOptions options,
                     bool with_relu)
    : Module(scope),
      conv_(scope / "conv", in, out, without_bias(options)),
      norm_(scope / "bn", out),
      activation_(with_relu ? Activation::relu() : Activation()) {}

Tensor ConvBlock::operator()(Tensor x, const Tensor& residual) const {
  x = conv_(x);
  return norm_(x, activation_, residual);
}

Tensor ConvBlock::on_recomputed(const TensorFunction& build, std::vector<Tensor> parts) const {
  parts.push_back(conv_.weight);
  const auto convolved = [build, layer = conv_](const std::vector<Tensor>& inputs) {
    Conv with_weight = layer;
    with_weight.weight = inputs.back();
    return with_weight(build({inputs.begin(), inputs.end() - 1}));
  };
  return norm_(recomputed(convolved, parts), activation_);
}

SgaBlock::SgaBlock(const Scope& scope, int64_t channels)
    : Module(scope),
      norm_(scope / "bn_relu" / 0, channels),
      refine_(scope / "conv_refine", channels, channels, {.axes = 3}) {}

Tensor SgaBlock::operator()(const Tensor& x, Tensor guide) const {
  require_rank("SgaBlock", "the volume", x, 5, "[N, C, D, H, W]");
  require_shape("SgaBlock", "the guide", guide,
                {x.size(0), kGuidesPerChannel * x.size(1), x.size(3), x.size(4)});
  // Volumes are large, so each is let go as soon as it has been used.
  std::vector<Tensor> scans = sga_guides(guide);
  guide = {};
  for (Tensor& scan : scans)
    if (!scan.requires_grad()) scan = to(scan, Layout::channels_last);
  Tensor y = sga(x, scans[0], scans[1], scans[2], scans[3]);
  scans.clear();
  y = norm_(y, Activation::relu());
  return refine_(std::move(y), x);
}

SwinBlock::SwinBlock(const Scope& scope, int64_t channels, const SwinBlockOptions& options)
    : Module(scope),
      settings_(options),
      norm1_(scope / "norm1", channels),
      bias_table_(scope.parameter(
          "attn.relative_position_bias_table",
          swin_start({(2 * options.window - 1) * (2 * options.window - 1), options.heads}, scope))),
      qkv_(scope / "attn.qkv", channels, 3 * channels),
      project_(scope / "attn.proj", channels, channels),
      norm2_(scope / "norm2", channels),
      widen_(scope / "mlp.fc1", channels, 4 * channels),
      narrow_(scope / "mlp.fc2", 4 * channels, channels) {
  require_option("SwinBlock", "window", options.window, 1);
}

Tensor SwinBlock::operator()(const Tensor& x) const {
  require_rank("SwinBlock", "the map", x, 4, "[N, H, W, C]");
  const int64_t window = settings_.window;
  const int64_t shift =
      settings_.shifted && std::min(x.size(1), x.size(2)) > window ? window / 2 : 0;
  const double skipping = is_training() ? settings_.stochastic_depth : 0;
  const auto joined = [&](const Tensor& residual, const Linear& last, const Tensor& y) {
    if (skipping == 0) return fused_linear(y, last.weight, last.bias, {.residual = residual});
    return residual + stochastic_depth(last(y), skipping);
  };
  const Tensor mixed = window_attention(qkv_(tokens_padded(norm1_(x), window)), bias_table_,
                                        settings_.heads, {window, shift});
  const Tensor y = joined(x, project_, detail::cropped(mixed, x.size(1), x.size(2), 1));
  return joined(y, narrow_, fused_linear(norm2_(y), widen_.weight, widen_.bias, {.gelu = true}));
}

PatchMerging::PatchMerging(const Scope& scope, int64_t channels)
    : Module(scope),
      norm_(scope / "norm", 4 * channels),
      reduce_(scope / "reduction", 4 * channels, 2 * channels, false) {}

Tensor PatchMerging::operator()(const Tensor& x) const {
  require_rank("PatchMerging", "the map", x, 4, "[N, H, W, C]");
  const Tensor even = tokens_padded(x, 2);
  const Shape halved = {x.size(0), even.size(1) / 2, even.size(2) / 2, 4 * x.size(3)};
  const Tensor patches = reshape(even, {halved[0], halved[1], 2, halved[2], 2, x.size(3)});
  return reduce_(norm_(reshape(permute(patches, {0, 1, 3, 4, 2, 5}), halved)));
}

}  // namespace vt
