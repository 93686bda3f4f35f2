#include <vistape/engine/capture.h>
#include <vistape/ops/conv.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/nn/bias.h>
#include <vistape/ops/nn/conv/problem.h>

namespace vt {
namespace {

using namespace detail;

Tensor recorded(const ConvProblem& problem, bool transposed, const ConvInputs& in,
                Activation activation) {
  const Tensor weight =
      weight_as(in.weight, problem.weight_shape(), in.x.options(Layout::channels_last));
  const Tensor y =
      conv_pass(transposed ? ConvPass::input_gradient : ConvPass::output, problem, in.x, weight);
  const Tensor result = add_bias(y, in.bias, activation);
  const Tensor saved = activation.is_none() ? Tensor() : y;
  const auto backward = [=, x = in.x, unpadded = in.weight.shape()](const Tensor& gradient,
                                                                    Gradients& grads) {
    const Tensor dy = add_bias_backward(saved, gradient, activation, grads);
    add_weight_gradient(grads, 1, [&] {
      const Tensor all =
          conv_pass(ConvPass::weight_gradient, problem, transposed ? dy : x, transposed ? x : dy);
      return all.shape() == unpadded ? all : gathered(all, {unpadded, all.strides()}, all.layout());
    });
    if (grads.needed(0))
      grads.add(0, conv_pass(transposed ? ConvPass::output : ConvPass::input_gradient, problem, dy,
                             weight));
  };
  return record(transposed ? "conv_transpose" : "conv", {in.x, in.weight, in.bias}, result,
                backward);
}

Tensor convolve(std::string_view op, const ConvProblem& problem, bool transposed, ConvInputs in,
                Activation activation) {
  const ProfileRange range(op);
  require_shape(op, "the bias", in.bias, {transposed ? problem.in_channels : problem.out_channels});
  float_inputs(op, {in.x, in.weight, in.bias});
  in.x = to(in.x, in.x.options(factor_dtype(op, in.x, in.weight), Layout::channels_last));
  if (may_tune(in.x.device(), in.x.dtype()))
    if (Tensor y = thin_conv(problem, transposed, in, activation); y.defined()) return y;
  return wide_conv(problem, transposed, in, activation);
}

void require_weight_rank(std::string_view op, const Shape& input, const Shape& weight) {
  spatial_rank(op, input);
  require(weight.rank() == input.rank() && weight.numel() > 0, op,
          "the weight must have as many axes as the input and not be empty, got ", weight, " for ",
          input);
}

}  // namespace

#ifndef VISTAPE_WITH_CUDNN
std::string detail::cudnn_name() { return {}; }
#endif

Tensor detail::conv_pass(ConvPass pass, const ConvProblem& problem, const Tensor& first,
                         const Tensor& second) {
  if (Tensor result = conv_depthwise(pass, problem, first, second); result.defined()) return result;
#ifdef VISTAPE_WITH_CUDNN
  // Exact f32 stays with cuBLAS, since cuDNN may pick transforms that lose digits.
  const bool rounded =
      first.dtype() == DType::bf16 || (first.dtype() == DType::f32 && allows_tf32());
  if (first.device().is_cuda() && rounded && mode().cudnn && !mode().reference_kernels) {
    if (Tensor result = conv_by_cudnn(pass, problem, first, second); result.defined())
      return result;
  }
#endif
  return conv_by_gemm(pass, problem, first, second);
}

Tensor detail::wide_conv(const ConvProblem& problem, bool transposed, const ConvInputs& in,
                         Activation activation) {
  // The weight is padded off the tape, so that all its uses share that.
  return in_whole_packs(
      problem, transposed, {in.x, {}, in.bias},
      [&](const ConvProblem& packed, const ConvInputs& padded) {
        return recorded(packed, transposed, {padded.x, in.weight, padded.bias}, activation);
      });
}

ConvProblem ConvProblem::of(std::string_view op, const Shape& input, const Shape& weight,
                            const ConvOptions& options) {
  require_weight_rank(op, input, weight);
  require_option(op, "groups", options.groups, 1);
  require(weight[0] % options.groups == 0, op, "groups must divide the weight's first axis, got ",
          options.groups, " for ", weight);
  require(input[1] == weight[1] * options.groups, op, "a weight of ", weight, " in ",
          options.groups, " group(s) takes ", weight[1] * options.groups, " channels, got ", input);
  return {
      Sliding::over(op, input, weight.sub(2), options.stride, options.padding, options.dilation),
      input[1], weight[0], options.groups};
}

Tensor conv(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return convolve("conv", ConvProblem::of("conv", x.shape(), weight.shape(), options), false,
                  {x, weight, bias}, options.activation);
}

Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias,
                      const ConvTransposeOptions& options) {
  constexpr std::string_view kOp = "conv_transpose";
  require_weight_rank(kOp, x.shape(), weight.shape());
  require(x.size(1) == weight.size(0), kOp, "a weight of ", weight.shape(), " takes ",
          weight.size(0), " channels, got ", x.shape());
  require_option(kOp, "groups", options.groups, 1);
  const int axes = x.rank() - 2;
  const Ints stride = per_axis(kOp, "stride", options.stride, axes, 1);
  const Ints padding = per_axis(kOp, "padding", options.padding, axes, 0);
  const Ints extra = per_axis(kOp, "output_padding", options.output_padding, axes, 0);
  const Ints dilation = per_axis(kOp, "dilation", options.dilation, axes, 1);
  Shape output = {x.size(0), weight.size(1) * options.groups};
  for (int i = 0; i < axes; ++i) {
    require(extra[i] < stride[i], kOp, "output_padding must be less than the stride, got ", extra,
            " and ", stride);
    output.push_back((x.size(2 + i) - 1) * stride[i] - 2 * padding[i] +
                     dilation[i] * (weight.size(2 + i) - 1) + 1 + extra[i]);
    require(output[-1] > 0 && x.size(2 + i) > 0, kOp, "no output is left for ", x.shape(),
            " with padding ", padding, " and a weight of ", weight.shape());
  }
  const ConvProblem problem =
      ConvProblem::of(kOp, output, weight.shape(), {stride, padding, dilation, options.groups});
  return convolve(kOp, problem, true, {x, weight, bias}, options.activation);
}

}  // namespace vt
