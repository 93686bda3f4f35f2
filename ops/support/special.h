#pragma once

#include <bit>
#include <cmath>

#include <vistape/tensor/launch.h>

// A call to the C library's expf or erff stops a CPU loop from vectorising, so for float on the CPU
// these are polynomials. Everywhere else they are the standard functions.
namespace vt::detail {

template <class T>
VT_HD T exponential(T x) {
#ifndef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, float>) {
    // x = n ln 2 + r with |r| < 0.35, where seven Taylor terms reach float precision.
    const float bounded = x > -87.3F ? smaller(x, 88.72F) : -87.3F;
    const float n = std::floor(bounded * 1.44269504F + 0.5F);
    const auto r = static_cast<float>(bounded - n * 0.6931471805599453);
    const float tail = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
    const float series = 1 + r * (1 + r * (0.5F + r * (1.0F / 6 + r * tail)));
    // 2^n goes straight into the exponent bits; results under 1e-38 become 0.
    const int32_t bits = std::bit_cast<int32_t>(series) + static_cast<int32_t>(n) * (1 << 23);
    const float in_range = x > -87.3F ? std::bit_cast<float>(bits) : 0.0F;
    return x < 88.72F ? in_range : x + INFINITY;
  }
#endif
  return std::exp(x);
}

template <class T>
VT_HD T logistic(T x) {
#ifdef __CUDA_ARCH__
  // Right to 2 units in the last place. An exact division is slower than the memory.
  if constexpr (std::is_same_v<T, float>) return __fdividef(1, 1 + std::exp(-x));
#endif
  return 1 / (1 + exponential(-x));
}

template <class T>
VT_HD T hyperbolic_tangent(T x) {
#ifndef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, float>) {
    // Near zero the second form cancels, so Taylor's series takes over.
    const float s = x * x;
    const float tail = -17.0F / 315 + s * (62.0F / 2835 + s * (-1382.0F / 155925));
    const float near = x * (1 + s * (-1.0F / 3 + s * (2.0F / 15 + s * tail)));
    return s < 0.125F ? near : std::copysign(1 - 2 / (exponential(2 * std::abs(x)) + 1), x);
  }
#endif
  return std::tanh(x);
}

/// The standard normal distribution at x.
template <class T>
struct Bell {
  T density, cdf;

  VT_HD explicit Bell(T x) : density(T(0.3989422804014327) * exponential(-x * x / 2)) {
    if constexpr (std::is_same_v<T, float>) {
      // Abramowitz and Stegun 26.2.17, with an error under 7.5e-8. On a GPU, erff and the exact
      // forms of these two are slower than the memory.
#ifdef __CUDA_ARCH__
      density = 0.39894228F * __expf(-0.5F * x * x);
      const float t = __fdividef(1, 1 + 0.2316419F * std::abs(x));
#else
      const float t = 1 / (1 + 0.2316419F * std::abs(x));
#endif
      const float series =
          t * (0.319381530F +
               t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
      cdf = x < 0 ? density * series : 1 - density * series;
    } else {
      cdf = (1 + std::erf(x * T(0.7071067811865476))) / 2;
    }
  }
};

}  // namespace vt::detail
