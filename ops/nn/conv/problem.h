#pragma once

#include <vistape/ops/conv.h>
#include <vistape/ops/support/gemm.h>
#include <vistape/ops/support/packing.h>
#include <vistape/ops/support/sliding.h>

namespace vt::detail {

struct ConvProblem {
  Sliding window;
  int64_t in_channels, out_channels, groups;

  /// Checks that an input of this shape, the weight and the options fit together.
  static ConvProblem of(std::string_view op, const Shape& input, const Shape& weight,
                        const ConvOptions& options);

  Shape input_shape() const { return window.shape(in_channels, &Sliding::Axis::in); }
  Shape output_shape() const { return window.shape(out_channels, &Sliding::Axis::out); }
  Shape weight_shape() const {
    return window.shape(in_channels / groups, &Sliding::Axis::kernel).with(0, out_channels);
  }
};

struct ConvInputs {
  Tensor x, weight, bias;
};

/// run(problem, inputs), with zero channels added for it where they fill packs, and cut off again.
template <class Run>
Tensor in_whole_packs(ConvProblem problem, bool transposed, ConvInputs in, const Run& run) {
  if (problem.groups > 1) return run(problem, in);
  int64_t& from = transposed ? problem.out_channels : problem.in_channels;
  int64_t& to = transposed ? problem.in_channels : problem.out_channels;
  from = packed_size(in.x.device(), in.x.dtype(), from);
  const int64_t wanted = std::exchange(to, packed_size(in.x.device(), in.x.dtype(), to));
  in.weight =
      fitted_weight(fitted_weight(in.weight, 1, problem.in_channels), 0, problem.out_channels);
  return fitted(
      run(problem, ConvInputs{fitted(in.x, 1, from), in.weight, fitted_weight(in.bias, 0, to)}), 1,
      wanted);
}

/// The recorded op, for a channels-last x in the dtype of the product. A transposed convolution is
/// the input gradient of `problem`, with x and y in each other's roles.
Tensor wide_conv(const ConvProblem& problem, bool transposed, const ConvInputs& in,
                 Activation activation);
/// A convolution with only a few channels on one side wastes most of each tensor-core product. This
/// rewrites it as a wide_conv, by moving taps into those channels. Undefined if it is not thin, or
/// the wide tensor would not fit the workspace.
Tensor thin_conv(const ConvProblem& problem, bool transposed, const ConvInputs& in,
                 Activation activation);

/// y = conv(x, weight) ties three tensors together; each pass computes one from the other two,
/// which it takes in the order x, y, weight. x and y are channels-last.
enum class ConvPass { input_gradient, output, weight_gradient };

/// By the best of those below.
Tensor conv_pass(ConvPass pass, const ConvProblem& problem, const Tensor& first,
                 const Tensor& second);
Tensor conv_by_gemm(ConvPass pass, const ConvProblem& problem, const Tensor& first,
                    const Tensor& second);
/// A pass of a 1-D or 2-D convolution with one channel to each group, in f32 or bf16. Undefined for
/// any other, and where cuDNN is faster.
Tensor conv_depthwise(ConvPass pass, const ConvProblem& problem, const Tensor& first,
                      const Tensor& second);
/// Undefined if cuDNN has no way to do it.
Tensor conv_by_cudnn(ConvPass pass, const ConvProblem& problem, const Tensor& first,
                     const Tensor& second);
/// Such as "cuDNN 9.19"; empty if the build has none.
std::string cudnn_name();

/// A bounded buffer of unfolded patches, [pixel, group, tap, channel of the group], with the three
/// products that tie it to the weights and the output. Convolution and deformable convolution
/// differ only in how they fill it.
class Patches {
 public:
  /// A run of output pixels, counted across the batch.
  struct Chunk {
    int64_t first, count;
  };

  /// With `unfolded`, the patches are that tensor and nothing needs filling.
  Patches(const ConvProblem& problem, const TensorOptions& options, int64_t most_bytes,
          const Tensor& unfolded = {});

  /// Chunks hold whole samples if one fits.
  std::vector<Chunk> chunks() const;
  const Tensor& values() const { return values_; }

  /// y = patches x weights, with the weights as [group, tap, in, out].
  void to_output(Chunk chunk, const Tensor& weights, const Tensor& y) const;
  /// patches = dy x weights, with the weights as above.
  void from_output_gradient(Chunk chunk, const Tensor& weights, const Tensor& dy) const;
  /// Adds the chunk's share to a channels-last gradient, or sets it for the first chunk.
  void to_weight_gradient(Chunk chunk, const Tensor& dy, const Tensor& dweight) const;

 private:
  Matrices patch_matrices() const { return {values_, groups_ * depth_, depth_}; }
  Matrices weight_matrices(const Tensor& weights) const {
    return {weights, width_, depth_ * width_};
  }
  Matrices output_matrices(const Tensor& y, Chunk chunk) const {
    return {y, groups_ * width_, width_, chunk.first * groups_ * width_};
  }

  int64_t groups_, depth_, width_, pixels_, chunk_pixels_;
  Tensor values_;
};

/// The weight, in any layout, rearranged as [group, tap, in, out].
Tensor weights_for_patches(const ConvProblem& problem, const Tensor& weight);

}  // namespace vt::detail
