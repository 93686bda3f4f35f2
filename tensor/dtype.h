#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include <vistape/tensor/error.h>

/// Marks a function that runs on both devices.
#ifdef __CUDACC__
#define VT_HD __host__ __device__ __forceinline__
#else
#define VT_HD inline
#endif

/// Before a loop with a fixed count, so that the arrays that it indexes stay in registers.
#ifdef __CUDA_ARCH__
#define VT_UNROLL _Pragma("unroll")
#else
#define VT_UNROLL
#endif

namespace vt {

/// In order of promotion: an op on two types gives the later one. Masks are u8.
enum class DType { u8, i32, i64, bf16, f32, f64 };

/// A storage type only: arithmetic on it happens in float.
struct bf16 {
  uint16_t bits;

  bf16() = default;
  VT_HD explicit bf16(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    uint32_t wide = 0;
    memcpy(&wide, &value, sizeof wide);
    const bool is_nan = (wide & 0x7FFFFFFFU) > 0x7F800000U;
    const uint32_t nearest_even = wide + 0x7FFFU + ((wide >> 16) & 1U);
    bits = static_cast<uint16_t>(is_nan ? 0x7FC0U : nearest_even >> 16);
#endif
  }
  VT_HD operator float() const {
    const uint32_t wide = static_cast<uint32_t>(bits) << 16;
    float value = 0;
    memcpy(&value, &wide, sizeof value);
    return value;
  }
  /// Argument-dependent lookup finds this for any type with bf16 among its template arguments.
  friend void is_for_bf16(const void*) {}
};

/// The type in which values stored as T are computed and summed.
template <class T>
using Compute = std::conditional_t<std::is_same_v<T, bf16>, float, T>;

constexpr DType compute_dtype(DType dtype) { return dtype == DType::f64 ? dtype : DType::f32; }
constexpr bool is_float(DType dtype) { return dtype >= DType::bf16; }

constexpr int64_t size_of(DType dtype) {
  constexpr int64_t kBytes[] = {1, 4, 8, 2, 4, 8};
  return kBytes[static_cast<int>(dtype)];
}

inline std::ostream& operator<<(std::ostream& out, DType dtype) {
  constexpr const char* kNames[] = {"u8", "i32", "i64", "bf16", "f32", "f64"};
  return out << kNames[static_cast<int>(dtype)];
}

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, uint8_t>) {
    return DType::u8;
  } else if constexpr (std::is_same_v<T, int32_t>) {
    return DType::i32;
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return DType::i64;
  } else if constexpr (std::is_same_v<T, bf16>) {
    return DType::bf16;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::f32;
  } else {
    static_assert(std::is_same_v<T, double>, "not the element type of any DType");
    return DType::f64;
  }
}

/// Calls `body` as `[&]<class T>() {...}` with the element type of a float dtype.
template <class Body>
void dispatch_float(std::string_view op, DType dtype, const Body& body) {
  if (dtype == DType::f32) return body.template operator()<float>();
  if (dtype == DType::f64) return body.template operator()<double>();
  if (dtype == DType::bf16) return body.template operator()<bf16>();
  fail(op, "needs f32, f64 or bf16, got ", dtype, "; convert with to(x, DType::f32)");
}

/// Like dispatch_float, and for i64, in which all integers are worked on.
template <class Body>
void dispatch_number(std::string_view op, DType dtype, const Body& body) {
  dtype == DType::i64 ? body.template operator()<int64_t>() : dispatch_float(op, dtype, body);
}

/// Like dispatch_float, for every dtype.
template <class Body>
void dispatch_any(DType dtype, const Body& body) {
  if (dtype == DType::u8) return body.template operator()<uint8_t>();
  if (dtype == DType::i32) return body.template operator()<int32_t>();
  dispatch_number("dispatch", dtype, body);
}

}  // namespace vt
