#pragma once

#include <functional>

#include <vistape/tensor/cuda.h>
#include <vistape/tensor/tensor.h>

namespace vt::bench {

/// Times GPU work by events, with the L2 cache flushed before each run.
class Stopwatch {
 public:
  explicit Stopwatch(Device device);
  ~Stopwatch();
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;

  /// The median of 5 to 31 runs, after a warm-up.
  double milliseconds(const std::function<void()>& work) const;

 private:
  double once(const std::function<void()>& work) const;

  Tensor flush_;
  cudaEvent_t start_ = nullptr;
  cudaEvent_t stop_ = nullptr;
};

/// What the card can do at best.
struct Ceilings {
  double bytes_per_second;  ///< Read plus written, in a copy.
  double f32, tf32, bf16;   ///< Operations a second, in a matrix product.

  static Ceilings measure(const Stopwatch& stopwatch, Device device);
};

}  // namespace vt::bench
