#pragma once

#include <vistape/ops/nn/conv/problem.h>

// Both take checked arguments, with x channels-last in the product's dtype. The mask is optional.
namespace vt::detail {

Tensor deform_conv_reference(const ConvProblem& problem, const ConvInputs& in, const Tensor& offset,
                             const Tensor& mask);
Tensor deform_conv_by_functors(const ConvProblem& problem, const ConvInputs& in,
                               const Tensor& offset, const Tensor& mask);

/// What the patches are sampled from, all channels-last.
struct Sampling {
  ConvProblem problem;
  int64_t deformable_groups;
  Tensor x, offset, mask;

  int64_t per_group() const { return problem.in_channels / problem.groups; }
  int64_t per_deformable_group() const { return problem.in_channels / deformable_groups; }
  /// A row is one tap of one pixel, in one deformable group.
  int64_t rows(int64_t pixels) const { return pixels * deformable_groups * problem.window.taps(); }
  void dispatch_axes(const auto& body) const {
    problem.window.rank == 2 ? body.template operator()<2>() : body.template operator()<3>();
  }
};

/// Each is undefined if it is not needed. dx is added to, and the rest are set.
struct SamplingGradients {
  Tensor dx, doffset, dmask, dweight;
  bool need_patches() const { return dx.defined() || doffset.defined() || dmask.defined(); }
};

/// The chunk's rows, with those of a cell together. Undefined unless the next function pays.
Tensor rows_by_cell_cuda(const Sampling& sampling, Patches::Chunk chunk);
/// Fills the patches. If it needs their gradient, it first takes that from them.
void sample_by_cell_cuda(const Sampling& sampling, Patches::Chunk chunk, const Tensor& order,
                         const Tensor& patches, const SamplingGradients& to);

}  // namespace vt::detail
