#pragma once

#include <vistape/ops/support/op.h>

// Building blocks of the tuned kernels; for CUDA files only.
namespace vt::detail {

inline constexpr unsigned kWholeWarp = 0xFFFFFFFFU;

inline bool may_tune(const Tensor& x) { return may_tune(x.device(), x.dtype()) && x.numel() > 0; }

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

__device__ __forceinline__ bool has_bit(uint32_t bits, int place) {
  return (bits >> place & 1U) != 0;
}

/// The bits from `first` up to `end`, of the lowest `count`, which is under 32.
__device__ __forceinline__ uint32_t bits_from(int first, int end, int count) {
  return ((1U << clamped(end, 0, count)) - 1) & ~0U << clamped(first, 0, count);
}

/// The same pointer to global memory, but kept whole in registers: indexing it is then a single
/// instruction, where the compiler would work the whole address out again.
template <class T>
__device__ __forceinline__ T* in_register(T* pointer) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

/// Starts copying 16 bytes to shared memory, or zeros unless `present`; then `from` is not read.
/// Before sm_80 the copy is an ordinary one.
__device__ __forceinline__ void copy_async(void* to, const void* from, bool present) {
#if __CUDA_ARCH__ >= 800
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(to));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
               "r"(present ? 16 : 0)
               : "memory");
#else
  *static_cast<uint4*>(to) = present ? *static_cast<const uint4*>(from) : uint4{};
#endif
}

/// Waits for the copies that every thread of the block has started.
__device__ __forceinline__ void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

using Words = Pack<uint32_t, 4>;

// The mma functions do sums += a b for a warp. With g = lane / 4 and t = lane % 4, a thread holds
// the 16x8 sums at (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1). Counting k in 32-bit
// words, it holds a at (g, t), (g+8, t), (g, t+4) and (g+8, t+4), and b at (t, g) and (t+4, g).
#if __CUDA_ARCH__ >= 800
#define VT_MMA(types)                                                                    \
  asm("mma.sync.aligned." types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#else
#define VT_MMA(types) static_cast<void>(sums[0] + a[0] + b0 + b1)
#endif

__device__ __forceinline__ void mma_bf16(float (&sums)[4], const Words& a, uint32_t b0,
                                         uint32_t b1) {
  VT_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
}

/// The hardware keeps the leading 11 significant bits of each f32.
__device__ __forceinline__ void mma_tf32(float (&sums)[4], const Words& a, uint32_t b0,
                                         uint32_t b1) {
  VT_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
}

#undef VT_MMA

/// Three products of leading and trailing parts recover f32's precision.
__device__ __forceinline__ void mma_f32(float (&sums)[4], const Words& a, uint32_t b0,
                                        uint32_t b1) {
  const auto trailing = [](uint32_t x) {
    return __float_as_uint(__uint_as_float(x) - __uint_as_float(x & 0xFFFFE000U));
  };
  mma_tf32(sums, {trailing(a[0]), trailing(a[1]), trailing(a[2]), trailing(a[3])}, b0, b1);
  mma_tf32(sums, a, trailing(b0), trailing(b1));
  mma_tf32(sums, a, b0, b1);
}

/// A 16x16 tile of bf16 in shared memory as an `a`; or with each of its 8x8 quarters transposed.
template <bool kTransposed>
__device__ __forceinline__ Words load_tile([[maybe_unused]] const bf16* corner,
                                           [[maybe_unused]] int pitch) {
  Words w = {};
#ifdef __CUDA_ARCH__
  const int lane = thread_index() % 32;
  const auto row =
      static_cast<unsigned>(__cvta_generic_to_shared(corner + lane % 16 * pitch + lane / 16 * 8));
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "r"(row)
                 : "memory");
  }
#endif
  return w;
}

__device__ __forceinline__ uint32_t two_bf16(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t word = 0;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
#else
  return uint32_t{bf16(high).bits} << 16 | bf16(low).bits;
#endif
}

}  // namespace vt::detail
