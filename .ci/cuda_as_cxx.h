// Declares what nvcc builds in, so that clang-tidy can read kernels as C++.
#include <cuda_runtime.h>
#include <device_launch_parameters.h>

#include <cmath>

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel*, cudaFuncAttribute, int) {
  return cudaSuccess;
}
template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, Kernel*) {
  return cudaSuccess;
}

// NOLINTBEGIN(clang-diagnostic-reserved-*)
#define __launch_bounds__(...)
#define __noinline__
void __syncthreads();
void __syncwarp();
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lanes);
unsigned __float_as_uint(float value);
int __float_as_int(float value);
float __int_as_float(int bits);
float __uint_as_float(unsigned bits);
float rsqrtf(float value);
float __fadd_rn(float a, float b);
float __fmul_rz(float a, float b);
float __fdividef(float a, float b);
float atomicAdd(float* target, float value);
int __shfl_sync(unsigned mask, int value, int lane);
int __shfl_up_sync(unsigned mask, int value, unsigned lanes);
int __any_sync(unsigned mask, int holds);
unsigned __match_any_sync(unsigned mask, int value);
unsigned __activemask();
unsigned __byte_perm(unsigned low, unsigned high, unsigned selector);
int __popc(unsigned bits);
int __ffs(int bits);
int atomicAdd(int* target, int value);
template <class T>
T __ldg(const T* source);
template <class T>
void __stcs(T* target, T value);
// The library's headers then show what they give to nvcc alone.
#define __CUDACC__
// NOLINTEND(clang-diagnostic-reserved-*)
