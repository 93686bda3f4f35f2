#include "stopwatch.h"

#include <thread>

#include <vistape/ops/matmul.h>
#include <vistape/tensor/random.h>

#include "verify/op_case.h"

namespace vt::bench {

Stopwatch::Stopwatch(Device device) : flush_(empty({512 << 20}, {device, DType::u8})) {
  check_cuda(cudaEventCreate(&start_), "bench");
  check_cuda(cudaEventCreate(&stop_), "bench");
}

Stopwatch::~Stopwatch() {
  cudaEventDestroy(start_);
  cudaEventDestroy(stop_);
}

double Stopwatch::once(const std::function<void()>& work) const {
  cudaStream_t stream = cuda_stream(flush_.device());
  flush_.fill(0);
  check_cuda(cudaEventRecord(start_, stream), "bench");
  work();
  check_cuda(cudaEventRecord(stop_, stream), "bench");
  check_cuda(cudaEventSynchronize(stop_), "bench");
  float elapsed = 0;
  check_cuda(cudaEventElapsedTime(&elapsed, start_, stop_), "bench");
  return elapsed;
}

double Stopwatch::milliseconds(const std::function<void()>& work) const {
  once(work);
  std::vector<double> times(static_cast<size_t>(std::clamp(60 / once(work), 5.0, 31.0)));
  for (double& time : times) time = once(work);
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

Ceilings Ceilings::measure(const Stopwatch& stopwatch, Device device) {
  constexpr int64_t kCount = 256 << 20;
  const Tensor source = rand({kCount}, {device});
  const Tensor copy = empty({kCount}, {device});
  const auto product_rate = [&](Precision precision) {
    constexpr int64_t kSide = 8192;
    const ModeScope scope({precision});
    const Tensor a = randn({kSide, kSide}, {device, cli::storage_dtype(precision)});
    return 2e3 * kSide * kSide * kSide /
           stopwatch.milliseconds([&] { matmul(a, a, {.transpose_b = true}); });
  };
  const Ceilings ceilings{8e3 * kCount / stopwatch.milliseconds([&] { copy.copy_from(source); }),
                          product_rate(Precision::f32), product_rate(Precision::tf32),
                          product_rate(Precision::bf16)};
  // A row that is timed straight after these products comes out slow.
  std::this_thread::sleep_for(std::chrono::seconds(1));
  return ceilings;
}

}  // namespace vt::bench
