#include <vistape/ops/layout.h>
#include <vistape/ops/sga.h>
#include <vistape/ops/softmax.h>
#include <vistape/ops/support/op.h>
#include <vistape/ops/support/packing.h>
#include <vistape/ops/vision/sga/scan.h>

namespace vt {

using namespace detail;

Tensor sga(const Tensor& input, const Tensor& down, const Tensor& up, const Tensor& right,
           const Tensor& left) {
  constexpr std::string_view kOp = "sga";
  const ProfileRange range(kOp);
  float_inputs(kOp, {input, down, up, right, left});
  require_rank(kOp, "the volume", input, 5, "[N, C, D, H, W]");
  require(input.size(2) > 0, kOp, "needs at least one disparity, got ", input.shape());
  SgaGuides guides = {down, up, right, left};
  for (Tensor& guide : guides) {
    require(guide.defined(), kOp, "a guide is undefined");
    require_shape(kOp, "each guide", guide, input.shape().with(2, kSgaWeights));
  }
  // The kernels load ahead by four channels or by one, and one bf16 is too small for that.
  const int64_t channels = input.size(1), padded = channels + shortfall(channels, 4);
  if (input.dtype() == DType::bf16 && may_tune(input.device(), input.dtype()) &&
      padded > channels) {
    const auto pad = [&](const Tensor& t) { return fitted(to(t, kNhwc), 1, padded); };
    return fitted(sga(pad(input), pad(down), pad(up), pad(right), pad(left)), 1, channels);
  }
  const std::vector<Tensor> inputs = {input, down, up, right, left};
  const auto run = [&](auto kernel, DType dtype) {
    const TensorOptions options = input.options(dtype, kNhwc);
    for (Tensor& guide : guides) guide = converted(guide, options);
    const auto [y, backward] = kernel(converted(input, options), guides, will_record(inputs));
    return record(kOp, inputs, converted(y, input.dtype()), backward);
  };
  if constexpr (kWithCuda) {
    if (sga_cuda_handles(input)) return run(sga_cuda, input.dtype());
  }
  if (may_tune(input.device(), input.dtype()) && input.numel() > 0) note_kernel("untuned");
  return run(sga_reference, compute_dtype(input.dtype()));
}

std::vector<Tensor> sga_guides(const Tensor& weights) {
  constexpr std::string_view kOp = "sga_guides";
  require_rank(kOp, "the weights", weights, 4, "[N, 20 C, H, W]");
  float_inputs(kOp, {weights});
  const Shape& s = weights.shape();
  require(s[1] % (4 * kSgaWeights) == 0, kOp, "the channels must be a multiple of 20, got ", s);
  const Tensor fives = reshape(weights, {s[0], s[1] / kSgaWeights, kSgaWeights, s[2], s[3]});
  return split(l1_normalize(fives, 2), 4, 1);
}

}  // namespace vt
