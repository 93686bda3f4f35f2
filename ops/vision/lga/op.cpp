#include <vistape/ops/layout.h>
#include <vistape/ops/lga.h>
#include <vistape/ops/vision/lga/problem.h>

namespace vt {
namespace {

using namespace detail;

Tensor one_pass(const LgaVolume& v, const Tensor& x, const Tensor& filters) {
  if (mode().reference_kernels) return lga_reference(v, x, filters);
  if constexpr (kWithCuda) {
    if (lga_cuda_handles(v, x)) return lga_cuda(v, x, filters);
  }
  if (x.device().is_cuda()) note_kernel("untuned");
  return record("lga", {x, filters}, lga_filter(v, false, x, filters),
                [=](const Tensor& gradient, Gradients& grads) {
                  const Tensor dy = to(gradient, Layout::planar);
                  if (grads.needed(0)) grads.add(0, lga_filter(v, true, dy, filters));
                  if (grads.needed(1)) grads.add(1, lga_filter_gradient(v, x, dy));
                });
}

}  // namespace

Tensor lga(const Tensor& input, const Tensor& filters, const LgaOptions& options) {
  constexpr std::string_view kOp = "lga";
  const ProfileRange range(kOp);
  float_inputs(kOp, {input, filters});
  require(input.rank() == 4 || input.rank() == 5, kOp,
          "the volume must be [N, D, H, W] or [N, C, D, H, W], got ", input.shape());
  require(options.radius >= 0 && options.radius <= 1024, kOp, "radius must be from 0 to 1024, got ",
          options.radius);
  require_option(kOp, "repeats", options.repeats, 1);
  const LgaVolume v{input.shape().sub(0, input.rank() - 3).numel(), input.size(-3), input.size(-2),
                    input.size(-1), static_cast<int>(options.radius)};
  require(filters.shape() == input.shape().with(-3, v.taps()), kOp, "radius ", v.radius,
          " needs filters of shape ", input.shape().with(-3, v.taps()), ", got ", filters.shape());

  const Tensor weights = to(filters, input.options());
  Tensor x = to(input, Layout::planar);
  for (int64_t pass = 0; pass < options.repeats; ++pass) x = one_pass(v, x, weights);
  return x;
}

}  // namespace vt
