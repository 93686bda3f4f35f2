#pragma once

#include <vistape/ops/support/warp_tile.h>
#include <vistape/ops/vision/window/grid.h>

// What the attention kernels for small and for large windows share.
namespace vt::detail {

inline constexpr float kLog2E = 1.44269504F;

struct Attention {
  WindowGrid grid;
  int windows, heads, head_size;
  float scale;
  int across = grid.across(), down = grid.down(), tokens = grid.window * grid.window;

  static Attention of(const WindowGrid& grid, const Tensor& qkv, int64_t heads, double scale) {
    return {grid, int(qkv.size(0) * grid.per_sample()), int(heads), int(qkv.size(3) / 3 / heads),
            float(scale)};
  }

  /// As many teams of blocks as run at once, so that each block sets up its bias only once.
  static KernelShape in_teams(Device device, auto kernel, KernelShape team, int64_t most) {
    const int64_t resident = resident_blocks(device, kernel, team.threads, team.shared_bytes);
    team.blocks *= clamped<int64_t>(resident / team.blocks, 1, most);
    return team;
  }
};

/// A warp owns 16 slots of a tile, and a thread a part of two of them.
VT_DEVICE int warp_row() { return warp_index() * 16; }
VT_DEVICE int slot_of(int half) { return warp_row() + Sums<8>::row(2 * half); }

/// Where a thread's two slots lie in the map; -1 for an empty one.
struct Pixels {
  int pixel[2];
};

VT_DEVICE PerRow reciprocal(const PerRow& x) { return {__fdividef(1, x[0]), __fdividef(1, x[1])}; }

// kSlots tokens of one head in shared memory, padded with zeros to kHead channels. Its products
// round to tf32, since truncating would shrink the result at each of backward's three.
template <class T, int kHead, int kSlots>
struct TokenTile {
  using Matrix = SharedTile<T, kHead>;
  static constexpr int kSize = kSlots * Matrix::kPitch;
  Matrix tokens;

  // Each warp moves its own 16 rows, in pieces of 16 bytes. `first` is the head's start in pixel 0,
  // and `stride` is between pixels.
  VT_DEVICE void for_each_piece(const Attention& p, const Pixels& at, auto* first, int stride,
                                const auto& move) const {
    VT_UNROLL
    for (int i = 0; i < 2 * ((kHead / kPiece<T> + 3) / 4); ++i) {
      const int channel = (i / 2 * 4 + lane_index() % 4) * kPiece<T>;
      if (channel >= kHead) continue;
      move(tokens.at(slot_of(i % 2), channel).data,
           first + int64_t{at.pixel[i % 2]} * stride + channel,
           at.pixel[i % 2] >= 0 && channel < p.head_size);
    }
  }

  VT_DEVICE void request(const Attention& p, const Pixels& at, const T* first, int stride) const {
    for_each_piece(p, at, first, stride,
                   [](T* to, const T* from, bool present) { copy_async(to, from, present); });
  }

  /// Passes the warp's sums through its rows of this tile, which no other warp may be reading.
  VT_DEVICE void write(const Attention& p, const Pixels& at, const Sums<kHead>& sums, T* first,
                       int stride) const {
    __syncwarp();
    tokens.at(warp_row()).store(sums);
    __syncwarp();
    for_each_piece(p, at, first, stride, [](const T* from, T* to, bool present) {
      if (present) *reinterpret_cast<Words*>(to) = *reinterpret_cast<const Words*>(from);
    });
  }

  /// The warp's rows of this tile, times each row of `other`.
  VT_DEVICE Sums<kSlots> times_rows_of(const TokenTile& other) const {
    Sums<kSlots> sums;
    VT_UNROLL
    for (int k = 0; k < kHead; k += kTerms<T>) {
      sums.template add_product<Tf32::rounded>(
          tokens.at(warp_row(), k).left(),
          other.tokens.at(0, k).template right_transposed<kSlots>());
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
