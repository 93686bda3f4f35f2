#include <vistape/tensor/backend.h>
#include <vistape/tensor/error.h>

namespace vt::detail::gpu {
namespace {
// Device::cuda refuses to make a GPU device in this build, so nothing gets this far.
[[noreturn]] void absent() { fail("device", census().problem); }
}  // namespace

const Census& census() {
  static const Census none{0, "vistape was built without CUDA"};
  return none;
}

std::string libraries() { return {}; }
std::string describe(Device) { absent(); }
void synchronize(Device) { absent(); }
void* allocate(Device, int64_t) { absent(); }
void release(Device, void*) { absent(); }
int64_t free_bytes(Device) { absent(); }
void* allocate_mapped(Device, int64_t) { absent(); }
void copy(Device, void*, const void*, int64_t) { absent(); }
void set_bytes(Device, void*, int, int64_t) { absent(); }

}  // namespace vt::detail::gpu
