#pragma once

#include "op_case.h"

namespace vt::cli {

struct Comparison {
  std::string tensor;
  double error, tolerance;
  bool passed() const { return error <= tolerance; }
};

/// Runs an op case or a model case, forward and backward. Empty where a model is too sensitive to
/// be judged at this precision.
std::vector<Comparison> verify_case(const Path& path, Device device, Precision precision);

/// The .safetensors files among the paths and under those that are folders, in order.
std::vector<Path> case_files(const std::vector<Path>& paths);

/// Prints a line for each case and precision; true if all pass.
bool verify_all(const std::vector<Path>& paths, Device device,
                const std::vector<Precision>& precisions, std::ostream& out);

/// The repeatable values of tests/reference/fill.py.
Tensor stand_in_noise(const std::string& name, const Shape& shape);
Tensor stand_in_parameter(const std::string& name, const Shape& shape);

}  // namespace vt::cli
