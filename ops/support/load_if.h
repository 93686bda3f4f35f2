#pragma once

#include <vistape/tensor/launch.h>
#include <vistape/tensor/pack.h>

namespace vt::detail {

/// load<V>(base + offset) of f32 or bf16, or zeros. It widens only after the condition, so that
/// several such loads do not wait for each other.
template <int V, class T>
VT_HD Pack<float, V> load_if(bool is_present, const T* base, unsigned offset) {
  RawPack<T, V> held = {};
  if (is_present) held = *reinterpret_cast<const RawPack<T, V>*>(base + offset);
  return held.widened();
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
