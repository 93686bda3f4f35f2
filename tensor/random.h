#pragma once

#include <cmath>

#include <vistape/tensor/tensor.h>

namespace vt {

/// SplitMix64, for functors. A stream depends only on its key and index, so both devices and any
/// number of threads draw the same numbers.
class RandomStream {
 public:
  VT_HD RandomStream(int64_t key, int64_t index)
      : state_(mix(static_cast<uint64_t>(key) + kGamma * static_cast<uint64_t>(index))) {}

  VT_HD uint64_t bits() { return mix(state_ += kGamma); }
  /// In [0, 1).
  VT_HD float uniform() {
    return static_cast<float>(static_cast<int32_t>(bits() >> 40)) * 0x1p-24F;
  }
  VT_HD float uniform(float low, float high) { return low + (high - low) * uniform(); }
  /// From 0 to count - 1.
  VT_HD int64_t below(int64_t count) { return static_cast<int64_t>(bits() >> 1) % count; }
  VT_HD float normal() {
    const float radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(6.2831853F * uniform());
  }

  static constexpr uint64_t kGamma = 0x9E3779B97F4A7C15;
  VT_HD static uint64_t mix(uint64_t z) {
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    return z ^ (z >> 31);
  }

 private:
  uint64_t state_;
};

/// A seeded source of keys for RandomStream. Its counter lives on the device, so drawing never
/// waits for the host. Copies share the counter.
class Generator {
 public:
  Generator(uint64_t seed, Device device);

  /// A one-element i64 tensor that differs from call to call.
  Tensor next_key() const;
  Device device() const { return counter_.device(); }
  /// One i64. Save it, and copy_from into it, to go on from the same place.
  const Tensor& state() const { return counter_; }

 private:
  Tensor counter_;
};

/// Restarts this thread's default generators. Until it is called, the seed is 0.
void manual_seed(uint64_t seed);
/// What the functions below, layer initialisation and dropout draw from.
Generator default_generator(Device device);

/// Uniform in [0, 1).
Tensor rand(const Shape& shape, const TensorOptions& options = {});
/// Normal with mean 0 and deviation 1.
Tensor randn(const Shape& shape, const TensorOptions& options = {});
/// Normal, redrawn where it falls outside `limit` deviations.
Tensor truncated_randn(const Shape& shape, double limit, const TensorOptions& options = {});
/// i64 values from 0 to count - 1.
Tensor randint(const Shape& shape, int64_t count, Device device = {});

}  // namespace vt
