#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include <vistape/tensor/error.h>

namespace vt {

inline constexpr int kMaxRank = 8;

/// Up to kMaxRank whole numbers. A negative index counts from the end.
class Shape {
 public:
  Shape() = default;
  Shape(int64_t only) { push_back(only); }
  Shape(std::initializer_list<int64_t> values) : Shape(values.begin(), values.end()) {}
  template <class Iterator>
  Shape(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(*first);
  }

  int rank() const { return rank_; }
  const int64_t* begin() const { return values_; }
  const int64_t* end() const { return values_ + rank_; }
  int64_t operator[](int64_t index) const { return values_[axis("Shape", index)]; }
  int64_t& operator[](int64_t index) { return values_[axis("Shape", index)]; }
  bool operator==(const Shape& other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }

  /// `index` as a number from 0; throws in the name of `op` if there is no such axis.
  int axis(std::string_view op, int64_t index) const {
    require(index >= -rank_ && index < rank_, op, "axis ", index, " does not exist in ", *this);
    return static_cast<int>(index < 0 ? index + rank_ : index);
  }

  void push_back(int64_t value) {
    require(rank_ < kMaxRank, "Shape", "at most ", kMaxRank, " axes are supported");
    values_[rank_++] = value;
  }

  int64_t numel() const {
    int64_t product = 1;
    for (const int64_t size : *this) {
      const bool overflows = __builtin_mul_overflow(product, size, &product);
      require(!overflows, "Shape", *this, " has more than 2^63 elements");
    }
    return product;
  }

  /// The indices of an element, given its place in planar order.
  Shape position_of(int64_t place) const {
    Shape position = *this;
    for (int axis = rank_ - 1; axis >= 0; place /= values_[axis--])
      position.values_[axis] = place % values_[axis];
    return position;
  }

  /// The axes from `first` up to, but not including, `last`.
  Shape sub(int first, int last = kMaxRank) const {
    return {begin() + std::min(first, rank_), begin() + std::min(last, rank_)};
  }
  Shape with(int64_t index, int64_t value) const {
    Shape changed = *this;
    changed[index] = value;
    return changed;
  }
  Shape followed_by(const Shape& tail) const {
    Shape joined = *this;
    for (const int64_t value : tail) joined.push_back(value);
    return joined;
  }

  friend std::ostream& operator<<(std::ostream& out, const Shape& shape) {
    out << '[';
    for (int i = 0; i < shape.rank_; ++i) out << (i > 0 ? ", " : "") << shape.values_[i];
    return out << ']';
  }

 private:
  int64_t values_[kMaxRank] = {};
  int rank_ = 0;
};

/// A list of axes, or an option given once or per axis: `1` or `{2, 1}`.
using Ints = Shape;

}  // namespace vt
