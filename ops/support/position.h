#pragma once

#include <cmath>

#include <vistape/tensor/launch.h>

namespace vt::detail {

/// Splits off the fastest-varying coordinate of a flat index.
template <class Index>
VT_HD Index take_coordinate(Index& index, std::type_identity_t<Index> size) {
  const Index coordinate = index % size;
  index /= size;
  return coordinate;
}

VT_HD bool has_bit(uint32_t bits, int place) { return (bits >> place & 1U) != 0; }

/// A whole pixel plus an offset, as the pixel below and the fraction past it. Splitting the offset
/// alone keeps the fraction exact however large the image is.
template <class A>
struct Position {
  int64_t low;
  A fraction;  ///< NaN if the offset was.

  VT_HD Position(int64_t pixel, A offset) {
    constexpr A kFarAway = 1 << 30;
    const A bounded = offset == offset ? clamped(offset, -kFarAway, kFarAway) : 0;
    const A whole = std::floor(bounded);
    low = pixel + static_cast<int>(whole);
    fraction = offset == offset ? bounded - whole : offset;
  }

  VT_HD bool is_nan() const { return fraction != fraction; }
};

}  // namespace vt::detail
