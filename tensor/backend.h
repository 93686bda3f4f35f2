#pragma once

#include <cstdint>
#include <string>

#include <vistape/tensor/device.h>

// All that the portable code needs from the CUDA runtime. backend_cuda.cpp implements it, and
// backend_none.cpp stands in where there is no toolkit.
namespace vt::detail::gpu {

struct Census {
  int count = 0;
  std::string problem;
};

const Census& census();
std::string describe(Device device);
/// The toolkit's libraries with their versions; empty without CUDA.
std::string libraries();
void synchronize(Device device);

/// Null if the device is full.
void* allocate(Device device, int64_t bytes);
void release(Device device, void* block);
int64_t free_bytes(Device device);
/// Host memory that kernels can write; never freed.
void* allocate_mapped(Device device, int64_t bytes);

/// Both are queued on the stream of `device`.
void copy(Device device, void* to, const void* from, int64_t bytes);
void set_bytes(Device device, void* to, int value, int64_t bytes);

}  // namespace vt::detail::gpu
