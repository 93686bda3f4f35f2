#include <iostream>

#include <vistape/engine/ranks.h>
#include <vistape/ops/nn/conv/problem.h>
#include <vistape/tensor/backend/gpu.h>

#include "commands.h"

namespace vt::cli {

void run_info() {
  std::cout << "vistape " << VISTAPE_VERSION << "\ncpu: " << describe(Device::cpu()) << '\n';
  for (int index = 0; index < cuda_device_count(); ++index) {
    std::cout << Device::cuda(index) << ": " << describe(Device::cuda(index)) << '\n';
  }
  if (const std::string why = why_no_cuda(); !why.empty())
    std::cout << "cuda: none, as " << why << '\n';
  const auto or_else = [](const std::string& name, const char* otherwise) {
    return name.empty() ? otherwise : name;
  };
  std::cout << "libraries: " << or_else(detail::gpu::libraries(), "no CUDA") << ", "
            << or_else(detail::cudnn_name(), "no cuDNN") << ", " << detail::link_libraries()
            << "\npretrained:";
  for (const std::string& name : model_names()) {
    if (is_pretrained(name)) std::cout << ' ' << name;
  }
  std::cout << '\n';
}

}  // namespace vt::cli
