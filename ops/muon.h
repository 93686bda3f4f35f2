#pragma once

#include <vistape/engine/optimizer.h>

// An optimiser among the ops, since it multiplies matrices.
namespace vt {

struct MuonOptions {
  /// For vectors and thin matrices. Its rate and decay serve the rest too.
  AdamWOptions adamw = {};
  double momentum = 0.95;
};

/// Muon (Jordan et al., 2024). A weight [Out, ...] with at least 16 rows and columns moves along
/// its Nesterov momentum with all singular values near 1, in steps of about AdamW's size.
class Muon final : public Optimizer {
 public:
  explicit Muon(std::vector<Tensor> parameters, const MuonOptions& options = {});
  void step() override;

 private:
  void step_matrices(const std::vector<size_t>& members, int64_t rows);

  MuonOptions options_;
};

}  // namespace vt
