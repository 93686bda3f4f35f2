#pragma once

#include "op_case.h"

namespace vt::cli {

/// Runs op cases and model cases, forward and backward: the .safetensors files among the paths and
/// under those that are folders. Prints a line for each case and precision; true if all pass.
bool verify_all(const std::vector<Path>& paths, Device device,
                const std::vector<Precision>& precisions, std::ostream& out);

}  // namespace vt::cli
