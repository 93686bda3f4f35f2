#include <vistape/ops/correlation.h>
#include <vistape/ops/support/packing.h>
#include <vistape/ops/vision/correlation/problem.h>

namespace vt {
namespace {

using namespace detail;

template <auto gradient>
void one_by_one(const CorrelationProblem& p, const Tensor& a, const Tensor& b, const Tensor& dy,
                Gradients& grads) {
  if (grads.needed(0)) grads.add(0, gradient(p, false, a, b, dy));
  if (grads.needed(1)) grads.add(1, gradient(p, true, b, a, dy));
}

struct Kernels {
  decltype(&correlation_costs) costs = correlation_costs;
  decltype(&correlation_gradients_cuda) gradients = one_by_one<correlation_gradient>;
  bool is_cuda() const { return costs != correlation_costs; }
};

// A template, so that a build without CUDA instantiates nothing that calls its kernels.
template <bool kCuda = kWithCuda>
Kernels pointwise_kernels([[maybe_unused]] const CorrelationProblem& p,
                          [[maybe_unused]] const Tensor& a) {
  if constexpr (kCuda) {
    if (correlation_cuda_handles(p, a)) return {correlation_cuda, correlation_gradients_cuda};
    if (distance_cuda_handles(p, a)) return {distance_cuda, one_by_one<distance_gradient_cuda>};
  }
  return {};
}

Tensor recorded(std::string_view op, const CorrelationProblem& p, Kernels kernels, const Tensor& a,
                const Tensor& b) {
  if (a.device().is_cuda() && !kernels.is_cuda()) note_kernel("untuned");
  return record(op, {a, b}, kernels.costs(p, a, b), [=](const Tensor& gradient, Gradients& grads) {
    kernels.gradients(p, a, b, channels_last(gradient), grads);
  });
}

// Any window is a box sum over the costs of single pixels.
Tensor by_single_pixels(std::string_view op, const CorrelationProblem& p, const Tensor& a,
                        const Tensor& b) {
  CorrelationProblem single = p;
  Sliding box = p.window;
  Ints margins;
  for (const int axis : {2, 1}) {
    // Outside the map a product is zero, but a difference is not.
    const int64_t margin = p.multiply ? 0 : larger<int64_t>(box.axes[axis].padding, 0);
    box.axes[axis].in += 2 * margin;
    box.axes[axis].padding -= margin;
    single.window.axes[axis] = {box.axes[axis].in, box.axes[axis].in};
    margins.push_back(margin);
    margins.push_back(margin);
  }
  const Kernels kernels = pointwise_kernels(single, a);
  // The functors compare only the pairs that the window reads, but take far longer over each.
  const double share = static_cast<double>(box.taps()) * static_cast<double>(box.out_pixels()) /
                       static_cast<double>(box.in_pixels());
  if (share < (kernels.is_cuda() ? 1.0 / 32 : 2)) return recorded(op, p, {}, a, b);

  if (kernels.is_cuda()) single.channels = packed_size(a.device(), a.dtype(), p.channels);
  const auto prepared = [&](const Tensor& map) {
    const Tensor padded = box.in_pixels() == p.window.in_pixels() ? map : pad(map, margins);
    return to(fitted(padded, 1, single.channels), Layout::channels_last);
  };
  const Tensor costs = recorded(op, single, kernels, prepared(a), prepared(b));
  return box.is_pointwise() ? costs : box_sums(op, box, costs);
}

Tensor correlate(std::string_view op, const CorrelationProblem& p, const Tensor& first,
                 const Tensor& second) {
  const ProfileRange range(op);
  const TensorOptions options =
      first.options(factor_dtype(op, first, second), Layout::channels_last);
  const Tensor a = to(first, options);
  const Tensor b = to(second, options);
  if (mode().reference_kernels) return to(correlation_reference(op, p, a, b), options);
  return a.numel() == 0 ? recorded(op, p, {}, a, b) : by_single_pixels(op, p, a, b);
}

void require_pair(std::string_view op, const Tensor& a, const Tensor& b) {
  require_rank(op, "each input", a, 4, "[N, C, H, W]");
  require(a.shape() == b.shape(), op, "the inputs must have one shape, got ", a.shape(), " and ",
          b.shape());
  require(a.size(1) > 0, op, "needs at least one channel, got ", a.shape());
}

}  // namespace

Tensor correlation(const Tensor& a, const Tensor& b, const CorrelationOptions& options) {
  constexpr std::string_view kOp = "correlation";
  require_pair(kOp, a, b);
  const int64_t kernel = options.kernel_size;
  require_option(kOp, "pad_size", options.pad_size, 0);
  require_option(kOp, "kernel_size", kernel, 1);
  require_option(kOp, "max_displacement", options.max_displacement, 0);
  require_option(kOp, "stride1", options.stride1, 1);
  require_option(kOp, "stride2", options.stride2, 1);
  require(kernel % 2 == 1, kOp, "kernel_size must be odd, got ", kernel);

  const int64_t padding = options.pad_size - options.max_displacement;
  Sliding window{a.size(0), 2, {}};
  for (int axis = 1; axis < 3; ++axis) {
    const int64_t room = a.size(1 + axis) + 2 * padding - kernel;
    require(room >= 0, kOp,
            "no output is left: each side + 2 * pad_size must be at least 2 * max_displacement + "
            "kernel_size, got ",
            a.shape(), " with pad_size ", options.pad_size, ", max_displacement ",
            options.max_displacement, " and kernel_size ", kernel);
    window.axes[axis] = {
        a.size(1 + axis), room / options.stride1 + 1, kernel, options.stride1, padding, 1};
  }
  const CorrelationProblem::Search search{2 * (options.max_displacement / options.stride2) + 1,
                                          options.stride2};
  const double scale = 1 / static_cast<double>(kernel * kernel * a.size(1));
  return correlate(kOp, {window, search, search, a.size(1), scale, options.corr_multiply}, a, b);
}

Tensor spatial_correlation(const Tensor& a, const Tensor& b,
                           const SpatialCorrelationOptions& options) {
  constexpr std::string_view kOp = "spatial_correlation";
  require_pair(kOp, a, b);
  const Sliding window = Sliding::over(kOp, a.shape(), options.kernel_size, options.stride,
                                       options.padding, options.dilation);
  const Ints patch = per_axis(kOp, "patch_size", options.patch_size, 2, 1);
  const Ints step = per_axis(kOp, "dilation_patch", options.dilation_patch, 2, 1);
  const Tensor costs =
      correlate(kOp, {window, {patch[0], step[0]}, {patch[1], step[1]}, a.size(1), 1, true}, a, b);
  return reshape(costs, {a.size(0), patch[0], patch[1], costs.size(2), costs.size(3)});
}

}  // namespace vt
