#pragma once

#include <vistape/ops/support/warp_tile.h>

// The tiles of the attention kernels.
namespace vt::detail {

inline constexpr float kLog2E = 1.44269504F;

/// A warp owns 16 slots of a tile, and a thread a part of two of them.
VT_DEVICE int warp_row() { return warp_index() * 16; }

/// The rows of a tensor that a thread's two slots hold; -1 for an empty one.
using TokenRows = Pack<int, 2>;

/// One head of a tensor with a row for each token.
template <class T>
struct Head {
  T* first;
  int stride, size;
};

/// kSlots tokens of one head in shared memory, padded with zeros to kHead channels. Its products
/// round to tf32, since truncating would shrink the result at each of backward's three.
template <class T, int kHead, int kSlots, int kLanes = 4>
struct TokenTile {
  using Matrix = SharedTile<T, kHead>;
  static constexpr int kSize = kSlots * Matrix::kPitch;
  Matrix tokens;

  /// Each kLanes threads move two slots. With four, those are the rows that they have of Sums.
  VT_DEVICE static int slot(int half) {
    return thread_index() / kLanes / 8 * 16 + thread_index() / kLanes % 8 + 8 * half;
  }

  VT_DEVICE void for_each_piece(const TokenRows& at, const auto& head, const auto& move) const {
    const int first = threadIdx.x % kLanes * kPiece<T>, step = kLanes * kPiece<T>;
    VT_UNROLL
    for (int i = 0; i < 2 * ((kHead + step - 1) / step); ++i) {
      const int half = i % 2, later = i / 2 * step;
      if (first + later >= kHead) continue;
      move(tokens.at(slot(half), first + later).data,
           head.first + first + int64_t{at[half]} * head.stride + later,
           at[half] >= 0 && first + later < head.size, half);
    }
  }

  VT_DEVICE void request(const TokenRows& at, const Head<const T>& head) const {
    for_each_piece(at, head,
                   [](T* to, const T* from, bool present, int) { copy_async(to, from, present); });
  }

  /// Passes the warp's sums through its rows of this tile, which no other warp may be reading.
  VT_DEVICE void write(const TokenRows& at, const Sums<kHead>& sums, const Head<T>& head) const {
    __syncwarp();
    tokens.at(warp_row()).store(sums);
    __syncwarp();
    for_each_piece(at, head, [](const T* from, T* to, bool present, int) {
      if (present) *reinterpret_cast<Words*>(to) = *reinterpret_cast<const Words*>(from);
    });
  }

  /// The warp's rows, from a channel on.
  VT_DEVICE Left<T> left(int first) const { return tokens.at(warp_row(), first).left(); }

  /// The warp's rows of `other`, times each row of this tile.
  VT_DEVICE Sums<kSlots> products_with(const auto& other) const {
    Sums<kSlots> sums;
    VT_UNROLL
    for (int k = 0; k < kHead; k += kTerms<T>) {
      sums.template add_product<Tf32::rounded>(other.left(k),
                                               tokens.at(0, k).template right_transposed<kSlots>());
    }
    return sums;
  }

  /// sums + weights * this tile. The weights are the warp's Sums, or its columns of a SharedTile.
  template <class Weights>
  VT_DEVICE Sums<kHead> mixed_by(const Weights& weights, Sums<kHead> sums = {}) const {
    VT_UNROLL
    for (int k = 0; k < kSlots; k += kTerms<T>) {
      Left<T> left;
      if constexpr (std::is_same_v<Weights, Sums<kSlots>>)
        left = weights.template left<T>(k);
      else
        left = weights.at(k, warp_row()).left_transposed();
      sums.template add_product<Tf32::rounded>(left, tokens.at(k).template right<kHead>());
    }
    return sums;
  }
};

}  // namespace vt::detail
