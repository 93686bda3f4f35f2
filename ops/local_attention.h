#pragma once

#include <optional>
#include <vector>

#include <vistape/tensor/tensor.h>

// Attention to a few places in a map. The tensors are laid out as their authors have them, with
// the channels last. Sampling is bilinear and zero outside; a NaN place gives NaN at its own query.
namespace vt {

/// Deformable DETR's multi-scale attention. `value` [N, S, heads, D] holds maps of the sizes
/// `levels`, each {height, width}, end to end. `places` [N, Q, heads, levels, points, 2] are (x,
/// y), where each map spans 0 to 1, and `weights` [N, Q, heads, levels, points] are used as given.
/// The result is [N, Q, heads * D].
Tensor deformable_attention(const Tensor& value, const std::vector<Ints>& levels,
                            const Tensor& places, const Tensor& weights);

struct DeformAggregateOptions {
  Ints kernel_size = 3;
  Ints stride = 1;
  Ints padding = 1;
  Ints dilation = 1;
  int64_t groups = 1;
  /// Scales each tap's distance from the kernel's centre, with its offset.
  double offset_scale = 1;
  bool remove_center = false;
};

/// The core of DCNv3 and DCNv4. With K taps, ordered by column and then row: x [N, H, W, C], offset
/// [N, H', W', groups * K * 2] as (dx, dy), and mask [N, H', W', groups * K], used as given. The
/// result is [N, H', W', C].
Tensor deform_aggregate(const Tensor& x, const Tensor& offset, const Tensor& mask,
                        const DeformAggregateOptions& options = {});

struct NeighbourhoodOptions {
  Ints kernel_size = 7;
  Ints dilation = 1;
  /// Optional, [heads, 2 kernel rows - 1, 2 kernel columns - 1], by the key's place minus the
  /// query's.
  Tensor bias_table = {};
  /// Of the scores. If not set, 1 / sqrt(D).
  std::optional<double> scale = {};
};

/// Each query attends to the keys in a window around it, which slides inwards at a border. q and k
/// are [N, H, W, heads, D]; v and the result may have another D.
Tensor neighbourhood_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                               const NeighbourhoodOptions& options = {});

}  // namespace vt
