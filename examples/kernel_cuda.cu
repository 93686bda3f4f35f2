// A hand-written kernel in a backward closure, timed against the functor of curve.h.
#include <iostream>

#include <vistape/tensor/cuda.h>

#include "curve.h"

constexpr int kKnots = 32;

// Each block sums in shared memory, and adds to the few global addresses only once.
__global__ void curve_backward(const float* x, const float* knots, const float* dy, int64_t size,
                               float* dx, float* dknots) {
  __shared__ float sums[kKnots];
  if (threadIdx.x < kKnots) sums[threadIdx.x] = 0;
  __syncthreads();
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < size; i += gridDim.x * blockDim.x) {
    const Segment<float> s(x[i], kKnots);
    const float slope = (knots[s.left + 1] - knots[s.left]) * (kKnots - 1);
    dx[i] = x[i] > 0 && x[i] < 1 ? dy[i] * slope : 0;
    atomicAdd(&sums[s.left], (1 - s.share) * dy[i]);
    atomicAdd(&sums[s.left + 1], s.share * dy[i]);
  }
  __syncthreads();
  if (threadIdx.x < kKnots) atomicAdd(&dknots[threadIdx.x], sums[threadIdx.x]);
}

vt::Tensor fast_curve(const vt::Tensor& x, const vt::Tensor& knots) {
  const bool is_f32 = x.dtype() == vt::DType::f32 && knots.dtype() == vt::DType::f32;
  if (!x.device().is_cuda() || !is_f32 || knots.numel() != kKnots || vt::mode().deterministic)
    return curve(x, knots);
  const auto backward = [x, knots](const vt::Tensor& dy, vt::Gradients& grads) {
    const vt::Tensor dx = vt::empty(x.shape(), x.options());
    const vt::Tensor dknots = vt::zeros(knots.shape(), knots.options());
    vt::launch_kernel("fast_curve", x.device(), curve_backward, {.blocks = 1024, .threads = 256},
                      x.data<float>(), knots.data<float>(), dy.data<float>(), x.numel(),
                      dx.mutable_data<float>(), dknots.mutable_data<float>());
    grads.add(0, dx);
    grads.add(1, dknots);
  };
  return vt::record("fast_curve", {x, knots}, curve(vt::detach(x), vt::detach(knots)), backward);
}

int main() try {
  if (vt::cuda_device_count() == 0) {
    std::cout << "skipped: " << vt::why_no_cuda() << '\n';
    return 77;
  }
  const vt::Device gpu = vt::Device::cuda();
  const vt::Tensor x = vt::rand({1 << 22}, {gpu});
  const vt::Tensor dy = vt::randn(x.shape(), {gpu});
  const vt::Tensor heights = vt::randn({kKnots}, {gpu});
  const auto gradient_by = [&](const auto& op) {
    const vt::Tensor knots = vt::detach(heights).set_requires_grad();
    vt::Graph graph;
    graph.backward(op(x, knots), dy);
    return knots.grad();
  };
  const double error =
      (vt::norm(gradient_by(fast_curve) - gradient_by(curve)) / vt::norm(gradient_by(curve)))
          .item();

  const vt::Profiler profiler(gpu);
  gradient_by(curve);
  gradient_by(fast_curve);
  std::cout << profiler << "relative difference " << error << '\n';
  return error < 1e-3 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
