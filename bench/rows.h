#pragma once

#include "verify/op_case.h"

namespace vt::bench {

struct Row {
  std::string name;
  /// "headline", "toy", "awkward", "large" (ten times the headline's size) or "cliff".
  std::string variant;
  Shape shape;
  /// The inputs, in the layouts that our models hand the op.
  std::function<cli::OpCase(const Shape&, Device)> make;
  /// The arithmetic of forward plus backward for each element of `shape`.
  double operations_per_element;
  bool is_matrix_work;
  Precision precision = Precision::tf32;
};

std::vector<Row> all_rows();
cli::OpCase roi_align_case(const Shape& shape, Device device);

}  // namespace vt::bench
