#pragma once

#include <vistape/ops/vision/window/fragments.h>
#include <vistape/ops/vision/window/grid.h>

// What the attention kernels for small and for large windows share.
namespace vt::detail {

template <class T>
inline constexpr int kPiece = 16 / sizeof(T);
inline constexpr float kLog2E = 1.44269504F;

struct Attention {
  WindowGrid grid;
  int across, down, windows, heads, head_size, tokens;
  float scale;

  static Attention of(const WindowGrid& grid, const Tensor& qkv, int64_t heads, double scale) {
    return {grid,
            grid.across(),
            grid.down(),
            static_cast<int>(qkv.size(0) * grid.per_sample()),
            static_cast<int>(heads),
            static_cast<int>(qkv.size(3) / 3 / heads),
            grid.window * grid.window,
            static_cast<float>(scale)};
  }
};

/// Where a thread's two slots lie in the map; -1 for an empty one.
struct Pixels {
  int pixel[2];
};

__device__ __forceinline__ float quad_max(float value) {
  value = fmaxf(value, __shfl_xor_sync(kWholeWarp, value, 1));
  return fmaxf(value, __shfl_xor_sync(kWholeWarp, value, 2));
}

__device__ __forceinline__ float quad_sum(float value) {
  value += __shfl_xor_sync(kWholeWarp, value, 1);
  return value + __shfl_xor_sync(kWholeWarp, value, 2);
}

// One instruction; exp2f adds three more for results under 1e-38.
__device__ __forceinline__ float fast_exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
#endif
  return x;
}

// kSlots tokens of one head in shared memory, padded with zeros to kHead channels.
template <class T, int kHead, int kSlots>
struct TokenTile {
  static constexpr int kPitch = kHead + kPiece<T>;
  static constexpr int kSize = kSlots * kPitch;
  using Result = Sums<kHead / 8>;
  using Scores = Sums<kSlots / 8>;
  using Parts = Fragments<T>;
  T* data;

  // Each warp moves its own 16 rows, in pieces of 16 bytes. `first` is the head's start in pixel 0,
  // and `stride` is between pixels.
  template <class Global, class Move>
  __device__ __forceinline__ void for_each_piece(const Attention& p, const Pixels& at,
                                                 Global* first, int stride,
                                                 const Move& move) const {
#pragma unroll
    for (int i = 0; i < 2 * ((kHead / kPiece<T> + 3) / 4); ++i) {
      const int channel = (i / 2 * 4 + thread_index() % 4) * kPiece<T>;
      if (channel >= kHead) continue;
      move(data + slot_of(i % 2 * 2) * kPitch + channel,
           first + int64_t{at.pixel[i % 2]} * stride + channel,
           at.pixel[i % 2] >= 0 && channel < p.head_size);
    }
  }

  __device__ __forceinline__ void request(const Attention& p, const Pixels& at, const T* first,
                                          int stride) const {
    for_each_piece(p, at, first, stride,
                   [](T* to, const T* from, bool present) { copy_async(to, from, present); });
  }

  /// Passes the warp's sums through its rows of this tile, which no other warp may be reading.
  __device__ __forceinline__ void write(const Attention& p, const Pixels& at, const Result& sums,
                                        float scale, T* first, int stride) const {
    __syncwarp();
#pragma unroll
    for (int e = 0; e < kHead / 2; e += 2) {
      Parts::store_pair(data + slot_of(e % 4) * kPitch + key_of(e / 4, 0),
                        sums[e / 4][e % 4] * scale, sums[e / 4][e % 4 + 1] * scale);
    }
    __syncwarp();
    for_each_piece(p, at, first, stride, [](const T* from, T* to, bool present) {
      if (present) *reinterpret_cast<Words*>(to) = *reinterpret_cast<const Words*>(from);
    });
  }

  /// sums = the warp's rows of this tile, times each row of `other`.
  __device__ __forceinline__ void times_rows_of(const TokenTile& other, Scores& sums) const {
#pragma unroll
    for (int k = 0; k < kHead; k += Parts::kDepth) {
      const Words a = Parts::rows(data + warp_row() * kPitch + k, kPitch);
#pragma unroll
      for (int n = 0; n < kSlots / 8; n += 2) {
        const Words b = Parts::rows(other.data + 8 * n * kPitch + k, kPitch);
        Parts::multiply(sums[n], a, b[0], b[2]);
        Parts::multiply(sums[n + 1], a, b[1], b[3]);
      }
    }
  }

  /// sums = 16 rows of weights, whose step k is weights(k), times this tile.
  template <class Weights>
  __device__ __forceinline__ void mix(const Weights& weights, Result& sums) const {
#pragma unroll
    for (int k = 0; k < kSlots / Parts::kDepth; ++k) {
      const Words a = weights(k);
#pragma unroll
      for (int n = 0; n < kHead / 8; n += 2) {
        const Words b = Parts::columns(data + Parts::kDepth * k * kPitch + 8 * n, kPitch);
        Parts::multiply(sums[n], a, b[0], b[2]);
        Parts::multiply(sums[n + 1], a, b[1], b[3]);
      }
    }
  }
};

}  // namespace vt::detail
