// What several commands do alike.
#include "commands.h"

#include <iostream>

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

LoadedModel WeightsFlags::load(Device device, bool partial) const {
  return load_model(path, device, {parameter_dtype(mode().precision), model, options, partial});
}

Tensor field_picture(const Tensor& field, double full_scale) {
  return (field.rank() == 3 ? flow_picture : disparity_picture)(field, full_scale);
}

}  // namespace vt::cli
