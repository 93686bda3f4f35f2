// CMake compiles this file for sm_75 alone, with no PTX, so any other card has no code for it.
#include "support.h"

TEST_SUITE_BEGIN("gpu_parity");

namespace {
struct Twice {
  template <class T>
  VT_HD T operator()(T x) const {
    return 2 * x;
  }
};
}  // namespace

TEST_CASE("a kernel without code for this card names the architecture flag") {
  for (const Device gpu : gpus()) {
    if (describe(gpu).find("sm_75") != std::string::npos) continue;
    CHECK_ERROR(map(Twice{}, ones({1}, {gpu})), "no code for this GPU",
                "-DCMAKE_CUDA_ARCHITECTURES=");
    CHECK((ones({1}, {gpu}) * 2).item() == 2);
  }
}
