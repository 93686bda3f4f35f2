#pragma once

#include "support.h"

// The references of the ops that are made of taps. They use no rule and no index: each place has a
// weight for every cell of the map, and a matrix product does the rest. For tiny shapes.
namespace dense {

Tensor deformable_attention(const Tensor& value, const std::vector<Ints>& levels,
                            const Tensor& places, const Tensor& weights);
/// Each option is given for both axes.
Tensor deform_aggregate(const Tensor& x, const Tensor& offset, const Tensor& mask,
                        const DeformAggregateOptions& options);
Tensor softmax_splat(const Tensor& x, const Tensor& flow, const Tensor& metric, SplatMode mode);
Tensor neighbourhood_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                               const NeighbourhoodOptions& options);

}  // namespace dense
