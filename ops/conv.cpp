#include <vistape/engine/graph.h>
#include <vistape/engine/profiler.h>
#include <vistape/ops/bias.h>
#include <vistape/ops/conv.h>
#include <vistape/ops/conv_thin.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/packing.h>
#include <vistape/tensor/branch.h>
#include <vistape/tensor/copy.h>

namespace vt {
namespace {

using detail::ConvPass;
using detail::ConvProblem;

Tensor run(ConvPass pass, const ConvProblem& problem, const Tensor& first, const Tensor& second) {
#ifdef VISTAPE_WITH_CUDNN
  // Exact f32 stays with cuBLAS, since cuDNN may pick transforms that lose digits.
  const bool rounded =
      first.dtype() == DType::bf16 || (first.dtype() == DType::f32 && detail::allows_tf32());
  if (first.device().is_cuda() && rounded && mode().cudnn && !mode().reference_kernels) {
    if (Tensor result = detail::conv_by_cudnn(pass, problem, first, second); result.defined())
      return result;
  }
#endif
  return detail::conv_by_gemm(pass, problem, first, second);
}

// A transposed convolution is the input gradient of `problem`, with x and y in each other's roles.
Tensor recorded(std::string_view op, const ConvProblem& problem, bool transposed, const Tensor& x,
                const Tensor& kernel, const Tensor& bias, Activation activation) {
  const Tensor weight = detail::converted(kernel, x.options(Layout::channels_last));
  const Tensor y =
      run(transposed ? ConvPass::input_gradient : ConvPass::output, problem, x, weight);
  detail::add_bias(y, bias, activation);
  const Tensor saved = activation.is_none() ? Tensor() : y;
  return record(op, {x, kernel, bias}, y, [=](const Tensor& gradient, Gradients& grads) {
    const Tensor dy = detail::add_bias_backward(saved, gradient, activation, grads);
    if (grads.needed(1)) {
      detail::run_aside([&] {
        grads.add(
            1, run(ConvPass::weight_gradient, problem, transposed ? dy : x, transposed ? x : dy));
      });
    }
    if (grads.needed(0)) {
      grads.add(0,
                run(transposed ? ConvPass::output : ConvPass::input_gradient, problem, dy, weight));
    }
  });
}

Tensor convolve(std::string_view op, ConvProblem problem, bool transposed, const Tensor& input,
                const Tensor& kernel, const Tensor& bias, Activation activation) {
  const ProfileRange range(op);
  int64_t& in = transposed ? problem.out_channels : problem.in_channels;
  int64_t& out = transposed ? problem.in_channels : problem.out_channels;
  detail::require_shape(op, "the bias", bias, {out});
  detail::float_inputs(op, {input, kernel, bias});
  const Tensor x =
      to(input, input.options(detail::factor_dtype(op, input, kernel), Layout::channels_last));

  if (detail::may_tune(x.device(), x.dtype())) {
    if (Tensor y = detail::thin_conv(problem, transposed, x, kernel, bias, activation); y.defined())
      return y;
  }

  // The tensor cores' fast kernels need whole packs of channels.
  const auto fill_up = [&](int64_t& channels) {
    const int64_t more =
        problem.groups == 1 ? detail::missing_from_pack(x.device(), x.dtype(), channels) : 0;
    channels += more;
    return more;
  };
  const int64_t more_in = fill_up(in);
  const int64_t more_out = fill_up(out);
  using detail::lengthened_weight;
  const Tensor weight = lengthened_weight(lengthened_weight(kernel, transposed ? 0 : 1, more_in),
                                          transposed ? 1 : 0, more_out);
  Tensor y = recorded(op, problem, transposed, detail::lengthened(x, 1, more_in), weight,
                      lengthened_weight(bias, 0, more_out), activation);
  return more_out > 0 ? slice(y, 1, 0, out - more_out) : y;
}

void require_weight_rank(std::string_view op, const Shape& input, const Shape& weight) {
  detail::spatial_rank(op, input);
  require(weight.rank() == input.rank() && weight.numel() > 0, op,
          "the weight must have as many axes as the input and not be empty, got ", weight, " for ",
          input);
}

}  // namespace

#ifndef VISTAPE_WITH_CUDNN
std::string detail::cudnn_name() { return {}; }
#endif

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
  return convolve("conv", ConvProblem::of("conv", x.shape(), weight.shape(), options), false, x,
                  weight, bias, options.activation);
}

Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias,
                      const ConvTransposeOptions& options) {
  constexpr std::string_view kOp = "conv_transpose";
  require_weight_rank(kOp, x.shape(), weight.shape());
  require(x.size(1) == weight.size(0), kOp, "a weight of ", weight.shape(), " takes ",
          weight.size(0), " channels, got ", x.shape());
  detail::require_option(kOp, "groups", options.groups, 1);
  const int axes = x.rank() - 2;
  const Ints stride = detail::per_axis(kOp, "stride", options.stride, axes, 1);
  const Ints padding = detail::per_axis(kOp, "padding", options.padding, axes, 0);
  const Ints extra = detail::per_axis(kOp, "output_padding", options.output_padding, axes, 0);
  const Ints dilation = detail::per_axis(kOp, "dilation", options.dilation, axes, 1);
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
  return convolve(kOp, problem, true, x, weight, bias, options.activation);
}

}  // namespace vt
