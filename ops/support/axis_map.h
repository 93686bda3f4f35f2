#pragma once

#include <vistape/ops/resize.h>
#include <vistape/tensor/launch.h>

namespace vt::detail {

/// For each place p, the places from (p * slope + low) / unit up to (p * slope + high) / unit,
/// rounded down, and held between 0 and `limit`.
struct Spans {
  int64_t slope, low, high, unit, limit;

  VT_HD int64_t first(int64_t p) const { return whole(larger<int64_t>(p * slope + low, 0)); }
  VT_HD int64_t last(int64_t p) const { return whole(larger<int64_t>(p * slope + high, 0)); }
  VT_HD int64_t whole(int64_t at) const { return smaller(unit == 1 ? at : at / unit, limit); }

  /// For each place, those of the `count` whose span holds it.
  Spans inverse(int64_t count) const {
    return {unit, unit + slope - 1 - high, unit + slope - 1 - low, slope, count};
  }
};

/// Where the elements of a resized or pooled axis come from. Positions are exact fractions: output
/// o lies at input position (o * slope + start) / unit.
struct AxisMap {
  enum class Kind { mean, linear, cubic };
  int64_t in, out, slope, start, unit;
  Kind kind = Kind::mean;
  int64_t length = 0;   ///< Of a mean's window, in the unit.
  int64_t divisor = 0;  ///< Of a mean; 0 for the number of inputs in its window.

  static AxisMap of(int64_t in, int64_t out, const ResizeOptions& options = {}) {
    if (options.mode == Interpolation::nearest) return {in, out, in, 0, out, Kind::mean, out, 1};
    const Kind kind = options.mode == Interpolation::cubic ? Kind::cubic : Kind::linear;
    if (options.align_corners && in > 1)
      return {in, out, in - 1, 0, larger<int64_t>(out - 1, 1), kind};
    return {in, out, 2 * in, in - out, 2 * out, kind};
  }

  /// The inputs that each output reads.
  VT_HD Spans sources() const {
    if (kind == Kind::mean) return {slope, start, start + length, unit, in};
    const int64_t more = kind == Kind::cubic ? unit : 0;
    return {slope, start - more, start + 2 * unit + more, unit, in};
  }

  /// The weight of input i in output o, which reads it. Beyond the ends, the border repeats.
  template <class A>
  VT_HD A weight(int64_t o, int64_t i) const {
    if (kind == Kind::mean)
      return 1 / A(divisor > 0 ? divisor : sources().last(o) - sources().first(o));
    const A past = A(o * slope + start - i * unit) / A(unit);
    const bool is_beyond = past < 0 ? i == 0 : i == in - 1;
    if (kind == Kind::linear) return is_beyond ? 1 : 1 - std::abs(past);
    return keys(past) + (i == 0 ? keys(past + 1) + keys(past + 2) : 0) +
           (i == in - 1 ? keys(past - 1) + keys(past - 2) : 0);
  }

  /// Keys's cubic, with a = -0.75.
  template <class A>
  VT_HD static A keys(A offset) {
    const A d = smaller(std::abs(offset), A(2));
    return d < 1 ? (5 * d - 9) * d * d / 4 + 1 : 3 * (1 - d) * (d - 2) * (d - 2) / 4;
  }
};

/// The recorded op with one map for each spatial axis of x. It keeps the layout.
Tensor filtered(std::string_view op, const Tensor& x, const std::vector<AxisMap>& maps);

}  // namespace vt::detail
