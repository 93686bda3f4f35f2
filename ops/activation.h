#pragma once

#include <vistape/tensor/dtype.h>

namespace vt {

/// What a convolution or batch norm does to its result before writing it. This gives the values of
/// a separate relu or leaky_relu, with one pass over memory less and one tensor less to keep.
class Activation {
 public:
  /// None.
  Activation() = default;
  static Activation relu() { return leaky_relu(0); }
  static Activation leaky_relu(double negative_slope) {
    require(negative_slope >= 0, "leaky_relu", "the slope must not be negative, got ",
            negative_slope);
    Activation activation;
    activation.slope_ = negative_slope;
    activation.single_slope_ = static_cast<float>(negative_slope);
    return activation;
  }

  bool is_none() const { return slope_ == 1; }

  template <class A>
  VT_HD A operator()(A x) const {
    // Zero times minus infinity would be NaN.
    return x < 0 ? (slope(A(0)) == 0 ? 0 : x * slope(A(0))) : x;
  }
  /// The derivative, from the output.
  template <class A>
  VT_HD A slope(A y) const {
    return y > 0 ? 1 : (std::is_same_v<A, float> ? single_slope_ : A(slope_));
  }

 private:
  double slope_ = 1;
  float single_slope_ = 1;  // Most GPUs are slow to convert a double.
};

}  // namespace vt
