#pragma once

#include <vistape/ops/support/tiles.h>

// How the attention kernels feed the mma functions, in each storage type. A step is the kDepth
// terms that one instruction sums. Rows in shared memory have 16 spare bytes, to spread the banks.
namespace vt::detail {

// A warp's 16 rows of 8 * N sums, as the mma functions hold them.
template <int N>
using Sums = float[N][4];

__device__ __forceinline__ int warp_row() { return thread_index() / 32 * 16; }
__device__ __forceinline__ int slot_of(int i) {
  return warp_row() + thread_index() % 32 / 4 + i / 2 * 8;
}
__device__ __forceinline__ int key_of(int n, int i) {
  return 8 * n + thread_index() % 4 * 2 + i % 2;
}

template <class T>
struct Fragments;

template <>
struct Fragments<bf16> {
  static constexpr int kDepth = 16;

  __device__ __forceinline__ static void multiply(float (&sums)[4], const Words& a, uint32_t b0,
                                                  uint32_t b1) {
    mma_bf16(sums, a, b0, b1);
  }
  __device__ __forceinline__ static void store_pair(bf16* to, float first, float second) {
    *reinterpret_cast<uint32_t*>(to) = two_bf16(first, second);
  }

  /// 16 rows by one step, as an `a`; words 0 and 2 are the `b` of rows 0 to 7, 1 and 3 of the rest.
  __device__ __forceinline__ static Words rows(const bf16* corner, int pitch) {
    return load_tile<false>(corner, pitch);
  }
  /// The same for one step of rows by 16 columns, transposed.
  __device__ __forceinline__ static Words columns(const bf16* corner, int pitch) {
    const Words w = load_tile<true>(corner, pitch);
    return {w[0], w[2], w[1], w[3]};
  }
  /// A step of a warp's sums, as an `a` whose terms are in the order of columns().
  template <int N>
  __device__ __forceinline__ static Words of_sums(const Sums<N>& s, int step) {
    return {two_bf16(s[2 * step][0], s[2 * step][1]), two_bf16(s[2 * step][2], s[2 * step][3]),
            two_bf16(s[2 * step + 1][0], s[2 * step + 1][1]),
            two_bf16(s[2 * step + 1][2], s[2 * step + 1][3])};
  }
};

// A thread's sums are two neighbours, where an `a` has terms four apart. The order of terms is
// free, so columns() follows the sums.
template <>
struct Fragments<float> {
  static constexpr int kDepth = 8;

  __device__ __forceinline__ static void multiply(float (&sums)[4], const Words& a, uint32_t b0,
                                                  uint32_t b1) {
    mma_tf32(sums, a, b0, b1);
  }
  __device__ __forceinline__ static void store_pair(float* to, float first, float second) {
    store(to, Pack<float, 2>{{first, second}});
  }

  __device__ __forceinline__ static Words rows(const float* corner, int pitch) {
    // Two bf16 are moved as one word, so the same instruction serves.
    Words w = load_tile<false>(reinterpret_cast<const bf16*>(corner), 2 * pitch);
#pragma unroll
    for (int i = 0; i < 4; ++i) w[i] = rounded(__uint_as_float(w[i]));
    return w;
  }
  __device__ __forceinline__ static Words columns(const float* corner, int pitch) {
    const float* mine = corner + thread_index() % 4 * 2 * pitch + thread_index() % 32 / 4;
    return {rounded(mine[0]), rounded(mine[8]), rounded(mine[pitch]), rounded(mine[pitch + 8])};
  }
  template <int N>
  __device__ __forceinline__ static Words of_sums(const Sums<N>& s, int step) {
    return {rounded(s[step][0]), rounded(s[step][2]), rounded(s[step][1]), rounded(s[step][3])};
  }

 private:
  // The hardware truncates, which would shrink the result at each of backward's three products.
  __device__ __forceinline__ static uint32_t rounded(float value) {
    uint32_t bits = __float_as_uint(value);
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));  // One instruction, not three.
#elif __CUDA_ARCH__ >= 800
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#endif
    return bits;
  }
};

}  // namespace vt::detail
