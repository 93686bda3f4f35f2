#pragma once

#include <vistape/ops/support/op.h>
#include <vistape/ops/support/position.h>
#include <vistape/ops/vision/pyramid/kernels.h>

// All of a pixel's reads in one level share their fractions. So a lookup first fetches the whole
// cells that they touch, its taps, and then blends neighbouring taps.
namespace vt::detail {

/// The levels lie end to end as one list of cells. Along rows, each row is a map of its own.
struct Levels {
  int64_t maps, pixels;
  int count, radius;
  bool along_rows;
  int across = 2 * radius + 2, down = along_rows ? 1 : across;  ///< Taps in a level.
  int64_t cells = 0;
  struct Level {
    int64_t first, height, width;
  } each[kMostLevels] = {};

  VT_HD int taps() const { return count * across * down; }
};

/// Places, channels-last.
template <class A>
struct Places {
  Levels levels;
  const A* values;

  VT_HD static A shrink(int level) { return A(1) / A(1 << level); }
  VT_HD Position<A> x(int64_t pixel, int level) const {
    return {-levels.radius, values[levels.along_rows ? pixel : 2 * pixel] * shrink(level)};
  }
  VT_HD Position<A> y(int64_t pixel, int level) const {
    if (levels.along_rows) return {0, 0};
    return {-levels.radius, values[2 * pixel + 1] * shrink(level)};
  }
  /// -1 outside the level. Taps are ordered (level, row, column).
  VT_HD int64_t cell(int64_t pixel, int tap) const {
    const int line = tap / levels.across, level = line / levels.down;
    const auto [first, height, width] = levels.each[level];
    const int64_t row = y(pixel, level).low + line % levels.down;
    const int64_t column = x(pixel, level).low + tap % levels.across;
    const bool is_inside = row >= 0 && row < height && column >= 0 && column < width;
    return is_inside ? first + row * width + column : -1;
  }
};

/// Each records taps [maps * pixels, taps]: from all pairs [maps, pixels, cells], or as products of
/// a [maps, pixels, C] and b [maps, cells, C]. They have no gradient by the places.
Tensor stored_taps(const Levels& levels, const Tensor& pairs, const Tensor& places);
Tensor computed_taps(const Levels& levels, const Tensor& a, const Tensor& b, const Tensor& places);

}  // namespace vt::detail
