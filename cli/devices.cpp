// The device that a command runs on, and what `info` says of all of them.
#include <iostream>

#include <vistape/ops/nn/conv/problem.h>

#include "commands.h"

namespace vt::cli {

Device Setup::start() const {
  const Device chosen = Device::parse(device);
  if (!precision.empty()) mode().precision = parse_precision(precision);
  mode().deterministic = deterministic;
  if (device == "auto" && !chosen.is_cuda())
    std::cerr << "vistape: using the CPU, as " << why_no_cuda() << '\n';
  manual_seed(seed.value_or(0));
  return chosen;
}

void run_info() {
  std::cout << "vistape " << VISTAPE_VERSION << "\ncpu: " << describe(Device::cpu()) << '\n';
  for (int index = 0; index < cuda_device_count(); ++index)
    std::cout << Device::cuda(index) << ": " << describe(Device::cuda(index)) << '\n';
  if (const std::string why = why_no_cuda(); !why.empty())
    std::cout << "cuda: none, as " << why << '\n';
  std::string cuda = "no CUDA", cudnn = detail::cudnn_name();
  if constexpr (detail::kWithCuda) cuda = detail::cuda_libraries();
  std::cout << "libraries: " << cuda << ", " << (cudnn.empty() ? "no cuDNN" : cudnn) << ", "
            << detail::link_libraries() << VISTAPE_CODECS "\npretrained:";
  for (const std::string& name : model_names())
    if (is_pretrained(name)) std::cout << ' ' << name;
  std::cout << '\n';
}

}  // namespace vt::cli
