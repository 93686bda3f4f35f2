#pragma once

#include <vistape/ops/support/tiles.h>

// Matrices that a warp multiplies on tensor cores: a SharedTile gives the Left and Right factors
// of a product, and Sums holds the result. They hide which lane has which element.
namespace vt::detail {

/// Kernels that multiply tiles must ask this first: older code has no body for the products.
inline bool has_mma(Device device) { return code_architecture(device) >= 80; }

/// The terms that one product sums.
template <class T>
inline constexpr int kTerms = 2 * kPiece<T>;

/// How f32 factors reach the tensor cores, which keep only their leading 11 significant bits.
/// Truncating is free but shrinks the result, and `exact` takes three products.
enum class Tf32 { truncated, rounded, exact };

// With g = lane / 4 and t = lane % 4, and counting terms in 32-bit words, a thread holds:
/// Of 16 rows by kTerms, the words (g, t), (g + 8, t), (g, t + 4) and (g + 8, t + 4).
template <class T>
struct Left : Words {};
/// Of kTerms by kColumns, the words (t, g) and (t + 4, g) of each eight columns.
template <class T, int kColumns>
struct Right {
  uint32_t words[kColumns / 8][2];
};

#if __CUDA_ARCH__ >= 800
#define VT_MMA(types)                                                                    \
  asm("mma.sync.aligned." types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#else
#define VT_MMA(types) static_cast<void>((sums[0] += 0) + a[0] + b0 + b1)
#endif
VT_DEVICE void mma(float* sums, const Left<bf16>& a, uint32_t b0, uint32_t b1) {
  VT_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
}
VT_DEVICE void mma(float* sums, const Left<float>& a, uint32_t b0, uint32_t b1) {
  VT_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
}
#undef VT_MMA

VT_DEVICE uint32_t rounded_to_tf32(uint32_t bits) {
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));  // Not 3 instructions.
#elif __CUDA_ARCH__ >= 800
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
  return bits;
}
VT_DEVICE uint32_t lost_in_tf32(uint32_t bits) {
  return __float_as_uint(__uint_as_float(bits) - __uint_as_float(bits & 0xFFFFE000U));
}

// One instruction; exp2f adds three more for results under 1e-38.
VT_DEVICE float fast_exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
#endif
  return x;
}

/// A number for each of the two rows of which a thread holds a part.
using PerRow = Pack<float, 2>;

/// Combines the parts that a row's four threads have, and gives each the result.
template <class Combine = Plus>
VT_DEVICE PerRow across_row(PerRow parts) {
  for (int i = 0; i < 4; ++i)
    parts[i % 2] = Combine()(parts[i % 2], __shfl_xor_sync(kWholeWarp, parts[i % 2], 1 + i / 2));
  return parts;
}

/// A warp's 16 rows of f32. Arithmetic is by element, with other Sums, a PerRow or a number.
template <int kColumns>
struct Sums {
  float values[kColumns / 2];

  /// Where a thread's element `e` lies. Its half is its place in a PerRow.
  VT_DEVICE static int half(int e) { return e % 4 / 2; }
  VT_DEVICE static int row(int e) { return lane_index() / 4 + 8 * half(e); }
  VT_DEVICE static int column(int e) { return e / 4 * 8 + lane_index() % 4 * 2 + e % 2; }
  VT_DEVICE float operator[](int e) const { return values[e]; }

  /// With formula(e) as each element.
  VT_DEVICE static Sums of(const auto& formula) {
    Sums sums;
    VT_UNROLL
    for (int e = 0; e < kColumns / 2; ++e) sums.values[e] = formula(e);
    return sums;
  }
  VT_DEVICE Sums(float number = 0) {
    for (float& value : values) value = number;
  }
  VT_DEVICE Sums(const PerRow& rows) : Sums(of([&](int e) { return rows[half(e)]; })) {}

  VT_DEVICE Sums operator+(const Sums& other) const {
    return of([&](int e) { return values[e] + other[e]; });
  }
  VT_DEVICE Sums operator-(const Sums& other) const {
    return of([&](int e) { return values[e] - other[e]; });
  }
  VT_DEVICE Sums operator*(const Sums& other) const {
    return of([&](int e) { return values[e] * other[e]; });
  }
  VT_DEVICE Sums exp2() const {
    return of([&](int e) { return fast_exp2(values[e]); });
  }

  /// The thread's part of each row's total.
  template <class Combine = Plus>
  VT_DEVICE PerRow row_parts(PerRow parts = {Combine::kNeutral, Combine::kNeutral}) const {
    for (int e = 0; e < kColumns / 2; ++e) parts[half(e)] = Combine()(parts[half(e)], values[e]);
    return parts;
  }
  VT_DEVICE PerRow row_sum() const { return across_row(row_parts()); }
  VT_DEVICE PerRow row_max() const { return across_row<Larger>(row_parts<Larger>()); }

  template <Tf32 kHow, class T>
  VT_DEVICE void add_product(Left<T> a, Right<T, kColumns> b) {
    constexpr bool kIsFloat = std::is_same_v<T, float>;
    if constexpr (kIsFloat && kHow == Tf32::rounded) {
      for (uint32_t& word : a.values) word = rounded_to_tf32(word);
      for (auto& pair : b.words)
        for (uint32_t& word : pair) word = rounded_to_tf32(word);
    }
    VT_UNROLL
    for (int n = 0; n < kColumns / 8; ++n) {
      if constexpr (kIsFloat && kHow == Tf32::exact) {
        Left<T> lost = a;
        for (uint32_t& word : lost.values) word = lost_in_tf32(word);
        mma(values + 4 * n, lost, b.words[n][0], b.words[n][1]);
        mma(values + 4 * n, a, lost_in_tf32(b.words[n][0]), lost_in_tf32(b.words[n][1]));
      }
      mma(values + 4 * n, a, b.words[n][0], b.words[n][1]);
    }
  }

  /// The columns from `first` on, as a factor for SharedTile::right.
  template <class T>
  VT_DEVICE Left<T> left(int first) const {
    const float* own = values + first / 2;
    Left<T> a;
    for (int i = 0; i < 4; ++i) {
      a[i] = std::is_same_v<T, bf16> ? two_bf16(own[2 * i], own[2 * i + 1])
                                     : __float_as_uint(own[i % 2 * 2 + i / 2]);
    }
    return a;
  }

  /// After products with SharedTile::right_in_pieces, the four threads of a row have neighbouring
  /// pieces of it. This is the thread's, of the four from column `first` on.
  template <class T>
  VT_DEVICE Pack<float, kPiece<T>> piece(int half, int first) const {
    Pack<float, kPiece<T>> own;
    for (int i = 0; i < kPiece<T>; ++i) own[i] = values[i % 4 * 4 + 2 * half + first / 16 + i / 4];
    return own;
  }
};

/// A matrix in shared memory, from one of its elements on. Each row has 16 spare bytes by default,
/// so that the rows that a warp reads together spread over all banks.
template <class T, int kWidth, int kSpare = kPiece<T>>
struct SharedTile {
  static constexpr int kPitch = kWidth + kSpare;
  T* data;

  VT_DEVICE SharedTile at(int row, int column = 0) const { return {data + row * kPitch + column}; }

  // Factors whose terms run along the rows.
  VT_DEVICE Left<T> left() const { return {quarters<false>(true)}; }
  template <int kColumns>
  VT_DEVICE Right<T, kColumns> right_transposed() const {
    return joined<kColumns>([&](int first) { return at(first).template quarters<false>(false); });
  }
  // Factors whose terms run down the columns. In f32 their order is that of Sums::left.
  VT_DEVICE Left<T> left_transposed() const { return {quarters<true>(false)}; }
  template <int kColumns>
  VT_DEVICE Right<T, kColumns> right() const {
    return joined<kColumns>([&](int first) { return at(0, first).template quarters<true>(true); });
  }
  /// Like right<32>() for a left() factor, with the columns dealt out so that a thread loads four
  /// neighbours. A product takes a pair of registers, one from each load: `pairs_once` puts them
  /// side by side by adding zero, where the compiler would copy them again for every product.
  VT_DEVICE Right<T, 32> right_in_pieces([[maybe_unused]] bool pairs_once) const {
    const int g = lane_index() / 4, t = lane_index() % 4;
    Right<T, 32> b;
    for (int i = 0; i < 2; ++i) {
      if constexpr (std::is_same_v<T, float>) {
        const auto own = load<4>(at(4 * i + t, g / 2 * 4 + g % 2 * 16).data);
        for (int n = 0; n < 4; ++n)
          b.words[n][i] = __float_as_uint(pairs_once ? __fadd_rn(own[n], 0) : own[n]);
      } else {
        const auto even = *reinterpret_cast<Pack<uint32_t, 2>*>(at(8 * i + 2 * t, 4 * g).data);
        const auto odd = *reinterpret_cast<Pack<uint32_t, 2>*>(at(8 * i + 2 * t + 1, 4 * g).data);
        for (int n = 0; n < 4; ++n)
          b.words[n][i] = __byte_perm(even[n / 2], odd[n / 2], n % 2 == 0 ? 0x5410 : 0x7632);
      }
    }
    return b;
  }

  template <int kColumns>
  VT_DEVICE void store(const Sums<kColumns>& sums) const {
    VT_UNROLL
    for (int e = 0; e < kColumns / 2; e += 2) {
      T* to = at(sums.row(e), sums.column(e)).data;
      if constexpr (std::is_same_v<T, float>) vt::store(to, Pack<float, 2>{sums[e], sums[e + 1]});
      if constexpr (std::is_same_v<T, bf16>)
        *reinterpret_cast<uint32_t*>(to) = two_bf16(sums[e], sums[e + 1]);
    }
  }

 private:
  // A word from each quarter of 16 rows by kTerms; or of kTerms by 16 columns, transposed.
  template <bool kTransposed>
  VT_DEVICE Words quarters(bool goes_down_first) const {
    const int lane = lane_index();
    Words w = {};
    if constexpr (kTransposed && std::is_same_v<T, float>) {
      const float* own = at(lane % 4 * 2, lane / 4).data;
      for (int i = 0; i < 4; ++i)
        w[goes_down_first ? i : i % 2 * 2 + i / 2] =
            __float_as_uint(own[i % 2 * kPitch + i / 2 * 8]);
      return w;
    }
#ifdef __CUDA_ARCH__
    const int down = goes_down_first ? lane / 8 % 2 : lane / 16;
    const int across = goes_down_first ? lane / 16 : lane / 8 % 2;
    const T* row = data + ((8 * down + lane % 8) * kPitch + across * kPiece<T>);
#define VT_LDMATRIX(form)                                                              \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])                        \
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(row)))             \
               : "memory")
    if constexpr (kTransposed) VT_LDMATRIX(".trans");
    if constexpr (!kTransposed) VT_LDMATRIX("");
#undef VT_LDMATRIX
#endif
    return w;
  }

  template <int kColumns>
  VT_DEVICE static Right<T, kColumns> joined(const auto& sixteen_from) {
    Right<T, kColumns> b;
    VT_UNROLL
    for (int first = 0; first < kColumns; first += 16) {
      const Words w = sixteen_from(first);
      for (int i = 0; i < 4; ++i) b.words[first / 8 + i / 2][i % 2] = w[i];
    }
    return b;
  }
};

}  // namespace vt::detail
