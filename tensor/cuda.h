#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <string_view>

#include <vistape/tensor/device.h>
#include <vistape/tensor/error.h>
#include <vistape/tensor/hook.h>
#include <vistape/tensor/mode.h>

// For hand-written kernels. Only CUDA builds can include this header.
namespace vt {

/// Makes `device` current and returns the stream on which its work is queued.
cudaStream_t cuda_stream(Device device);

/// Throws an Error that names `op` unless `status` is cudaSuccess.
void check_cuda(cudaError_t status, std::string_view op);

namespace detail {

/// If not null, the stream that takes this thread's work instead of the device's own.
cudaStream_t& chosen_stream();

/// What a thread needs of its own on a device, such as streams and cuBLAS's handles, is kept in a
/// kit that it borrows. When it ends, the next new thread gets the kit, so there are only as many
/// as threads alive at once. None is destroyed, which can crash while the runtime shuts down.
void*& place_in_kit(Device device, const void* kind);
template <class T>
T& from_kit(Device device) {
  static char kind;
  void*& place = place_in_kit(device, &kind);
  return *static_cast<T*>(place != nullptr ? place : place = new T());
}

/// Makes `device` current too.
int multiprocessor_count(Device device);
/// The most shared memory that a block may have.
int64_t shared_bytes_limit(Device device);

/// The architecture (75, 80, 90...) that the library's code on this device was compiled for. It is
/// older than the card's own when the driver translates PTX.
int code_architecture(Device device);

/// Where the card and the kernel's code allow it, lets a captured kernel be scheduled while the one
/// before it ends.
void allow_early_start(cudaLaunchConfig_t& config, const void* kernel);

#ifdef __CUDACC__
/// For a kernel with KernelShape::starts_early, before it touches global memory.
__device__ inline void await_earlier_kernels() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
#endif

void allow_shared_bytes(std::string_view name, Device device, const void* kernel, int64_t bytes);

/// How many blocks of a kernel the whole card runs at once.
template <class Kernel>
int64_t resident_blocks(Device device, Kernel kernel, int threads, int64_t shared_bytes = 0) {
  const int64_t multiprocessors = multiprocessor_count(device);
  allow_shared_bytes("launch", device, reinterpret_cast<const void*>(kernel), shared_bytes);
  int each = 0;
  check_cuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, threads, shared_bytes),
             "launch");
  return multiprocessors * each;
}

}  // namespace detail

struct KernelShape {
  int64_t blocks = 1;
  int threads = 256;
  int64_t shared_bytes = 0;
  /// Only for a kernel whose threads all begin with detail::await_earlier_kernels().
  bool starts_early = false;
};

/// Queues `kernel` on the device's stream, in a one-dimensional grid, and checks the launch.
template <class... Parameters, class... Arguments>
void launch_kernel(std::string_view name, Device device, void (*kernel)(Parameters...),
                   KernelShape shape, const Arguments&... arguments) {
  if (shape.blocks == 0) return;
  require(shape.blocks <= INT32_MAX, name, "needs ", shape.blocks,
          " blocks; the limit is 2^31 - 1");
  cudaLaunchConfig_t config = {};
  config.stream = cuda_stream(device);
  config.gridDim = dim3(static_cast<unsigned>(shape.blocks));
  config.blockDim = dim3(static_cast<unsigned>(shape.threads));
  config.dynamicSmemBytes = static_cast<size_t>(shape.shared_bytes);
  detail::allow_shared_bytes(name, device, reinterpret_cast<const void*>(kernel),
                             shape.shared_bytes);
  if (shape.starts_early) detail::allow_early_start(config, reinterpret_cast<const void*>(kernel));
  check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), name);
  detail::note_kernel(name);
}

}  // namespace vt
