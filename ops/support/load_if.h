#pragma once

#include <vistape/tensor/pack.h>

namespace vt::detail {

/// load<V>(base + offset) of f32 or bf16, or zeros. It widens whole words, and only after the
/// condition, so that several such loads do not wait for each other.
template <int V, class T>
VT_HD Pack<float, V> load_if(bool is_present, const T* base, unsigned offset) {
  if constexpr (std::is_same_v<T, bf16> && V > 1) {
    Pack<uint32_t, V / 2> words = {};
    if (is_present) words = *reinterpret_cast<const Pack<uint32_t, V / 2>*>(base + offset);
    Pack<float, V> values;
    for (int i = 0; i < V; ++i) {
      const uint32_t bits = i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xFFFF0000U;
      memcpy(&values[i], &bits, sizeof bits);
    }
    return values;
  } else {
    return is_present ? load<V>(base + offset) : Pack<float, V>{};
  }
}

/// On a GPU, starts fetching `count` elements into L2, so that later loads wait less.
template <class T>
VT_HD void prefetch([[maybe_unused]] const T* first, [[maybe_unused]] int count) {
#ifdef __CUDA_ARCH__
#pragma unroll 1
  for (int i = 0; i < count; i += 128 / sizeof(T))
    asm volatile("prefetch.global.L2 [%0];" ::"l"(first + i));
#endif
}

}  // namespace vt::detail
