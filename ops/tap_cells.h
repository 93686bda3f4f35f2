#pragma once

#include <utility>

#include <vistape/ops/dual.h>
#include <vistape/ops/layout.h>

// What a rule of taps.h is written with.
namespace vt {

/// The N cells that a tap reads, along one axis or in the whole map, and their weights. A cell
/// outside the map is zero, and is never touched.
template <class Weight, int N>
struct TapCells {
  static constexpr int kCount = N;
  int index[N];
  Weight weight[N];
  bool is_nan = false;  ///< Whether the place was.

  /// For an axis of `size` cells. A reflection is about the outer edges of the first and the last,
  /// or with `align_corners`, their centres.
  VT_HD TapCells padded(int size, WarpPadding padding, bool align_corners = false) const {
    TapCells moved = *this;
    VT_UNROLL
    for (int& cell : moved.index) {
      if (padding == WarpPadding::border) cell = clamped(cell, 0, size - 1);
      if (padding != WarpPadding::reflection) continue;
      const int edge = align_corners ? 0 : 1, period = larger(2 * (size - 1 + edge), 1);
      cell = (cell < 0 ? -cell - edge : cell) % period;
      cell = smaller(cell, period - edge - cell);
    }
    return moved;
  }
};

namespace detail {

inline constexpr int kLongestSide = (1 << 29) - 1, kFarCell = 1 << 30;

template <class Number>
VT_HD auto value_of(Number x) {
  if constexpr (std::is_arithmetic_v<Number>) {
    return x;
  } else {
    return x.value;
  }
}

// Cells are spelt out one by one, since g++ keeps in memory whatever a loop indexes.
template <class Factor, class Weight, int... I>
VT_HD auto scaled_cells(const Factor& factor, const TapCells<Weight, sizeof...(I)>& cells,
                        std::integer_sequence<int, I...>) {
  return TapCells<decltype(factor * Weight()), sizeof...(I)>{
      {cells.index[I]...}, {factor * cells.weight[I]...}, cells.is_nan};
}

template <class Axis>
VT_HD auto cells_along(const Axis& axis) {
  if constexpr (std::is_integral_v<Axis>) {
    const int index = static_cast<int>(axis);
    return TapCells<int, 1>{{static_cast<Axis>(index) == axis ? index : -1}, {1}};
  } else if constexpr (requires { axis.is_nan; }) {
    return axis;
  } else {
    static_assert(sizeof(Axis) == 0,
                  "a map takes a whole number for each axis, or the cells around a place: use "
                  "linear_at, nearest_at or cubic_at");
    return TapCells<int, 1>{};
  }
}

}  // namespace detail

template <class Factor, class Weight, int N>
VT_HD auto operator*(const Factor& factor, const TapCells<Weight, N>& cells) {
  return detail::scaled_cells<Factor, Weight>(factor, cells, std::make_integer_sequence<int, N>{});
}

/// The two cells around origin + place, where whole numbers are the cells' centres. Giving a whole
/// `origin` apart keeps the weights exact however large the map is.
template <class Number>
VT_HD TapCells<Number, 2> linear_at(Number place, int origin = 0) {
  using detail::kFarCell;
  const auto value = detail::value_of(place);
  const bool is_near = std::abs(value) < kFarCell;
  const auto whole = is_near ? std::floor(value) : (value > 0 ? kFarCell : -kFarCell);
  const Number fraction = is_near ? place - whole : Number(0);
  const int low = origin + static_cast<int>(whole);
  return {{low, low + 1}, {1 - fraction, fraction}, value != value};
}

/// The nearest cell. A place halfway goes to the even one, as in PyTorch.
template <class Number>
VT_HD TapCells<int, 1> nearest_at(Number place, int origin = 0) {
  const TapCells<Number, 2> two = linear_at(place, origin);
  const bool is_higher = two.weight[1] == 0.5F ? two.index[0] % 2 != 0 : two.weight[1] > 0.5F;
  return {{two.index[0] + (is_higher ? 1 : 0)}, {1}, two.is_nan};
}

/// The four cells of Keys' cubic with a = -0.75, which is PyTorch's and OpenCV's.
template <class Number>
VT_HD TapCells<Number, 4> cubic_at(Number place, int origin = 0) {
  const TapCells<Number, 2> two = linear_at(place, origin);
  const Number s = two.weight[0], t = two.weight[1];
  const int low = two.index[0];
  return {{low - 1, low, low + 1, low + 2},
          {-0.75F * t * s * s, 1 + t * t * (1.25F * t - 2.25F), 1 + s * s * (1.25F * s - 2.25F),
           -0.75F * s * t * t},
          two.is_nan};
}

/// A map that starts at cell `first` of a sample. A rule can make its own, as for the levels of a
/// pyramid that lie end to end.
struct TapMap {
  int depth = 1, height = 1, width = 1;
  int first = 0;

  /// Every combination of the axes' cells, with the product of their weights: two linear_at are
  /// bilinear, and two cubic_at bicubic. With fewer than three, the first counts the leading axes.
  VT_HD auto operator()(const auto& z, const auto& y, const auto& x) const {
    const auto deep = detail::cells_along(z);
    const auto down = detail::cells_along(y);
    const auto across = detail::cells_along(x);
    constexpr int kCount =
        decltype(deep)::kCount * decltype(down)::kCount * decltype(across)::kCount;
    return product(deep, down, across, std::make_integer_sequence<int, kCount>{});
  }
  VT_HD auto operator()(const auto& y, const auto& x) const {
    return TapMap{1, depth * height, width, first}(0, y, x);
  }
  VT_HD auto operator()(const auto& x) const {
    return TapMap{1, 1, depth * height * width, first}(0, 0, x);
  }

 private:
  VT_HD int cell_at(unsigned z, unsigned y, unsigned x) const {
    const bool is_inside = z < unsigned(depth) && y < unsigned(height) && x < unsigned(width);
    return is_inside ? static_cast<int>(first + (z * height + y) * width + x) : -1;
  }

  template <class Z, int kZ, class Y, int kY, class X, int kX, int... I>
  VT_HD auto product(const TapCells<Z, kZ>& z, const TapCells<Y, kY>& y, const TapCells<X, kX>& x,
                     std::integer_sequence<int, I...>) const {
    return TapCells<decltype(Z() * Y() * X()), sizeof...(I)>{
        {cell_at(z.index[I / kX / kY], y.index[I / kX % kY], x.index[I % kX])...},
        {z.weight[I / kX / kY] * y.weight[I / kX % kY] * x.weight[I % kX]...},
        z.is_nan || y.is_nan || x.is_nan};
  }
};

/// An int from 1 up, for a rule's field. Numbers from 0 up are divided by it with a multiplication,
/// which a GPU does several times as fast.
class TapDivisor {
 public:
  TapDivisor(int64_t size = 1)
      : size_(static_cast<int>(size)),
        shift_(std::bit_width(static_cast<unsigned>(size - 1))),
        inverse_(static_cast<unsigned>((uint64_t{1} << (31 + shift_)) / larger<int64_t>(size, 1)) +
                 1) {}

  VT_HD operator int() const { return size_; }
  friend VT_HD int operator/(int number, const TapDivisor& by) {
    return static_cast<int>(unsigned(uint64_t{by.inverse_} * (2U * number) >> 32) >> by.shift_);
  }
  friend VT_HD int operator%(int number, const TapDivisor& by) { return by.take(number); }
  /// Splits off the last digit of `number`.
  VT_HD int take(int& number) const {
    const int whole = number;
    number = whole / *this;
    return whole - number * size_;
  }

 private:
  int size_, shift_;
  unsigned inverse_;
};

/// One tap of one pixel, in one group of channels.
struct Tap {
  int64_t sample;
  int z, y, x;  ///< The pixel. Axes that the pixels lack are 0.
  int group;
  int index;   ///< Among the pixel's taps.
  TapMap map;  ///< The whole map.
};

}  // namespace vt
