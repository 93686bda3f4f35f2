#pragma once

#include <vistape/tensor/launch.h>
#include <vistape/tensor/pack.h>

// Building blocks of the tuned kernels; for CUDA files only.
namespace vt::detail {

inline constexpr unsigned kWholeWarp = 0xFFFFFFFFU;

inline bool may_tune(const Tensor& x) {
  return x.device().is_cuda() && x.dtype() != DType::f64 && x.numel() > 0 &&
         !mode().reference_kernels;
}

/// Kernels that use the mma functions below must ask this first: older code has no body for them.
inline bool has_mma(Device device) { return code_architecture(device) >= 80; }

/// Like dispatch_float, for the two types that tuned kernels store.
template <class Body>
void dispatch_tuned(DType dtype, const Body& body) {
  dtype == DType::bf16 ? body.template operator()<bf16>() : body.template operator()<float>();
}

template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ uint4 shared_memory[];
  return reinterpret_cast<T*>(shared_memory);
}

__device__ __forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int block_index() { return static_cast<int>(blockIdx.x); }

/// Splits off the fastest-varying coordinate of a flat index.
__device__ __forceinline__ int take_coordinate(int& index, int size) {
  const int coordinate = index % size;
  index /= size;
  return coordinate;
}

/// Starts copying kBytes (4, 8 or 16) to shared memory, or zeros unless `present`. Before sm_80 the
/// copy is an ordinary one, which is slower and otherwise the same.
template <int kBytes>
__device__ __forceinline__ void copy_async(void* to, const void* from, bool present = true) {
#if __CUDA_ARCH__ >= 800
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(to));
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(present ? 16 : 0)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from),
                 "n"(kBytes), "r"(present ? kBytes : 0)
                 : "memory");
  }
#else
  using Bytes = Pack<uint32_t, kBytes / 4>;
  *static_cast<Bytes*>(to) = present ? *static_cast<const Bytes*>(from) : Bytes{};
#endif
}

/// Closes a group of this thread's copies.
__device__ __forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits until at most kPending of this thread's groups are under way.
template <int kPending>
__device__ __forceinline__ void wait_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

/// How f32 values enter the tensor cores, which keep 11 significant bits of each.
enum class Tf32 {
  as_is,  ///< They were bf16, and fit.
  rounded,
  split,  ///< Three products of leading and trailing parts recover f32's precision.
};

/// sums += a b for a warp's 16x8 and 8x8 tiles. With g = lane / 4 and t = lane % 4, a thread holds
/// a at (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4); b at (t, g), (t + 4, g); and the sums at
/// (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1).
template <Tf32 kMode>
__device__ __forceinline__ void mma_tf32(float (&sums)[4], Pack<float, 4> a, Pack<float, 2> b) {
  if constexpr (kMode == Tf32::rounded) {
    // The hardware truncates. Adding the mean loss first removes the bias in one instruction, and
    // leaves values that fit unchanged.
    constexpr float kMeanLoss = 0.72F / 2048;
    mma_tf32<Tf32::as_is>(sums, a * (1 + kMeanLoss), b * (1 + kMeanLoss));
  } else if constexpr (kMode == Tf32::split) {
    const auto trailing = [](float x) {
      return x - __uint_as_float(__float_as_uint(x) & 0xFFFFE000U);
    };
    mma_tf32<Tf32::as_is>(sums, {trailing(a[0]), trailing(a[1]), trailing(a[2]), trailing(a[3])},
                          b);
    mma_tf32<Tf32::as_is>(sums, a, {trailing(b[0]), trailing(b[1])});
    mma_tf32<Tf32::as_is>(sums, a, b);
  } else {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
          "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
#endif
  }
}

}  // namespace vt::detail
