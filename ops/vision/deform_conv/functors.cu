// Sample a chunk of patches, then multiply as a plain convolution does. A row is one tap of one
// pixel: its lanes work out the corners once and sweep the channels in packs. Backward is one pass
// over the patches' gradient, which yields the gradients of x, offset and mask and leaves the
// patches themselves in the same buffer, ready for the weight's gradient.
#include <numeric>

#include <vistape/ops/nn/bias.h>
#include <vistape/ops/support/position.h>
#include <vistape/ops/vision/deform_conv/kernels.h>
#include <vistape/tensor/scatter.h>

namespace vt {
namespace {

using namespace detail;
constexpr std::string_view kOp = "deform_conv";

template <class T, int kAxes>
struct Sampler {
  using A = Compute<T>;
  Sliding window;
  int64_t channels, per_group, per_deformable_group, deformable_groups, first_pixel;
  const T* x;
  const A* offset;
  const A* mask;  // Null if there is none.

  struct Cell {
    int64_t index;  // Into the mask.
    int64_t first_channel, patch, low_corner;
    A modulation;
    A fraction[kAxes];
    bool inside[kAxes][2];
    bool is_nan;
  };

  VT_HD Cell cell(int64_t row) const {
    const int64_t taps = window.taps();
    const int64_t pixel_and_group = row / taps;
    const int64_t pixel =
        deformable_groups == 1 ? pixel_and_group : pixel_and_group / deformable_groups;
    auto tap = static_cast<int>(row - pixel_and_group * taps);
    const Sliding::Origin origin = window.origin(first_pixel + pixel);
    Cell c = {};
    c.index = row + first_pixel * deformable_groups * taps;
    c.first_channel = (pixel_and_group - pixel * deformable_groups) * per_deformable_group;
    c.patch = pixel * taps * channels + tap * per_group;
    c.modulation = mask != nullptr ? mask[c.index] : 1;
    c.low_corner = origin.sample * window.in_pixels() * channels;
    for (int i = kAxes - 1; i >= 0; --i) {
      const Sliding::Axis& axis = window.axes[3 - kAxes + i];
      const int rest = i == 0 ? 0 : tap / static_cast<int>(axis.kernel);
      const Position<A> at(origin.at[3 - kAxes + i] + (tap - rest * axis.kernel) * axis.dilation,
                           offset[c.index * kAxes + i]);
      tap = rest;
      c.fraction[i] = at.fraction;
      c.is_nan = c.is_nan || at.is_nan();
      c.inside[i][0] = at.low >= 0 && at.low < axis.in;
      c.inside[i][1] = at.low >= -1 && at.low < axis.in - 1;
      c.low_corner += clamped<int64_t>(at.low, -1, axis.in) * stride(i);
    }
    return c;
  }

  VT_HD int64_t stride(int axis) const {
    return axis == kAxes - 1
               ? channels
               : channels * window.axes[2].in * (axis == kAxes - 2 ? 1 : window.axes[1].in);
  }

  VT_HD int64_t in_patches(const Cell& c, int64_t channel) const {
    return c.patch + channel +
           (per_group == channels ? 0 : channel / per_group * per_group * (window.taps() - 1));
  }

  /// The corner's weight, or its derivative along axis `by`.
  VT_HD static A weight(const Cell& c, int corner, int by = -1) {
    A product = 1;
    for (int i = 0; i < kAxes; ++i) {
      const bool high = (corner >> i & 1) != 0;
      product *= i == by ? A(high ? 1 : -1) : (high ? c.fraction[i] : 1 - c.fraction[i]);
    }
    return product;
  }

  /// Calls visit(corner, where its channels start) for the corners inside x.
  template <class Visit>
  VT_HD void for_each_corner(const Cell& c, const Visit& visit) const {
    VT_UNROLL
    for (int corner = 0; corner < 1 << kAxes; ++corner) {
      bool inside = !c.is_nan;
      int64_t at = c.low_corner;
      for (int i = 0; i < kAxes; ++i) {
        inside = inside && c.inside[i][corner >> i & 1];
        at += (corner >> i & 1) * stride(i);
      }
      if (inside) visit(corner, at);
    }
  }
};

template <class T, int V, int kAxes>
struct SamplePatches {
  using A = Compute<T>;
  Sampler<T, kAxes> s;
  T* patches;

  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const auto cell = s.cell(row);
    for (const int64_t pack : lanes) {
      const int64_t channel = cell.first_channel + pack * V;
      Pack<A, V> value = {};
      s.for_each_corner(cell, [&](int corner, int64_t at) {
        value += load<V>(s.x + at + channel) * s.weight(cell, corner);
      });
      store(patches + s.in_patches(cell, channel),
            value * (cell.is_nan ? A(NAN) : cell.modulation));
    }
  }
};

template <class T, int V, int kAxes>
struct SamplePatchesBackward {
  using A = Compute<T>;
  Sampler<T, kAxes> s;
  T* patches;
  bool has_gradient, refill;
  A *doffset, *dmask;  // Null if not needed.

  VT_HD void operator()(int64_t row, Lanes lanes, Scatter<A> dx) const {
    const auto cell = s.cell(row);
    A matches[1 << kAxes] = {};
    for (const int64_t pack : lanes) {
      const int64_t channel = cell.first_channel + pack * V;
      T* patch = patches + s.in_patches(cell, channel);
      const Pack<A, V> given = has_gradient ? load<V>(patch) : Pack<A, V>{};
      Pack<A, V> value = {};
      s.for_each_corner(cell, [&](int corner, int64_t at) {
        const Pack<A, V> pixel = load<V>(s.x + at + channel);
        value += pixel * s.weight(cell, corner);
        matches[corner] += given.dot(pixel);
      });
      if (refill && !dx.is_rehearsal) store(patch, value * cell.modulation);
      if (!dx.wanted()) continue;
      s.for_each_corner(cell, [&](int corner, int64_t at) {
        dx.add(at + channel, given * (cell.modulation * s.weight(cell, corner)));
      });
    }
    VT_UNROLL
    for (int by = -1; by < kAxes; ++by) {
      A* gradient = by < 0 ? dmask : doffset;
      if (gradient == nullptr) continue;
      A slope = 0;
      s.for_each_corner(cell, [&](int corner, int64_t) {
        slope += matches[corner] * s.weight(cell, corner, by);
      });
      slope = lanes.sum(slope);
      if (!lanes.leads()) continue;
      gradient[by < 0 ? cell.index : cell.index * kAxes + by] =
          by < 0 ? slope : slope * cell.modulation;
    }
  }
};

struct DeformPasses : Sampling {
  Tensor weight;
  std::vector<Tensor> orders = {};  // Each chunk's rows by cell, where tuned_cuda.cu handles it.

  Patches patches() const {
    constexpr int64_t kCpuBytes = int64_t{32} << 20;
    return {problem, x.options(),
            smaller(mode().workspace_bytes, x.device().is_cuda() ? INT64_MAX : kCpuBytes)};
  }

  // Calls body<T, V, axes>(sampler, rows) for a chunk.
  template <int kWidest, class Body>
  void dispatch(Patches::Chunk chunk, const Body& body) const {
    const int64_t neighbours = std::gcd(per_group(), per_deformable_group());
    const auto in_packs = [&]<class T, int V>() {
      const auto run = [&]<int kAxes>() {
        body.template operator()<T, V, kAxes>(
            Sampler<T, kAxes>{problem.window, problem.in_channels, per_group(),
                              per_deformable_group(), deformable_groups, chunk.first,
                              x.data<T>(kNhwc), offset.data<Compute<T>>(kNhwc),
                              data_or_null<Compute<T>>(mask, kNhwc)},
            Rows{rows(chunk.count), per_deformable_group() / V, V << kAxes});
      };
      problem.window.rank == 2 ? run.template operator()<2>() : run.template operator()<3>();
    };
    dispatch_packed(kWidest == kScatterWidth ? "deform_conv.backward" : kOp, x.dtype(), neighbours,
                    [&]<class T, int V>() {
                      // In narrow groups, pairs halve the work on coordinates and the atomics.
                      if constexpr (kWithCuda && V == 1 && !std::is_same_v<T, double>) {
                        if (x.device().is_cuda() && neighbours % 2 == 0) {
                          note_kernel("deform_conv.pairs");
                          return in_packs.template operator()<T, 2>();
                        }
                      }
                      in_packs.template operator()<T, std::min(V, kWidest)>();
                    });
  }

  void fill(Patches::Chunk chunk, const Tensor& values) {
    orders.emplace_back();
    if constexpr (kWithCuda) {
      orders.back() = rows_by_cell_cuda(*this, chunk);
      if (orders.back().defined())
        return sample_by_cell_cuda(*this, chunk, orders.back(), values, nullptr);
    }
    dispatch<8>(chunk, [&]<class T, int V, int kAxes>(const Sampler<T, kAxes>& s, const Rows& all) {
      if (V == 1 && may_tune(x.device(), x.dtype())) note_kernel("untuned");
      launch_rows(x.device(), all, SamplePatches<T, V, kAxes>{s, values.mutable_data<T>()});
    });
  }

  void scatter(Patches::Chunk chunk, [[maybe_unused]] const Tensor& order, const Tensor& values,
               const SamplingGradients& to) const {
    if constexpr (kWithCuda) {
      if (order.defined() && !mode().deterministic)
        return sample_by_cell_cuda(*this, chunk, order, values, &to);
    }
    const int64_t sample = problem.window.out_pixels();
    const int64_t runs =
        chunk.first % sample == 0 && chunk.count % sample == 0 ? chunk.count / sample : 1;
    dispatch<kScatterWidth>(
        chunk, [&]<class T, int V, int kAxes>(const Sampler<T, kAxes>& s, const Rows& all) {
          using A = Compute<T>;
          scatter_add<A>(x.device(), to.dx, {all, runs, kNhwc},
                         SamplePatchesBackward<T, V, kAxes>{
                             s, values.mutable_data<T>(), to.need_patches(), to.dweight.defined(),
                             mutable_data_or_null<A>(to.doffset, kNhwc),
                             mutable_data_or_null<A>(to.dmask, kNhwc)});
        });
  }

  Tensor forward() {
    const Patches buffer = patches();
    // Tensor cores are fastest when both factors run along the sum, as a channels-last weight does.
    const bool is_cuda = x.device().is_cuda();
    const Tensor weights = is_cuda ? channels_last(weight) : weights_for_patches(problem, weight);
    const int64_t groups = problem.groups, width = problem.out_channels / groups;
    const int64_t depth = weight.numel() / problem.out_channels;
    const Matrices factor{weights, is_cuda ? depth : width, depth * width, 0, is_cuda};
    Tensor y = empty(problem.output_shape(), x.options(kNhwc));
    for (const Patches::Chunk chunk : buffer.chunks()) {
      fill(chunk, buffer.values());
      gemm({chunk.count, width, depth, groups}, {buffer.values(), groups * depth, depth}, factor,
           {y, groups * width, width, chunk.first * groups * width});
    }
    return y;
  }

  void backward(const Tensor& dy, Gradients& grads) const {
    const TensorOptions sums = offset.options(kNhwc);
    const SamplingGradients to{grads.needed(0) ? zeros(x.shape(), sums) : Tensor(),
                               grads.needed(1) ? empty(offset.shape(), sums) : Tensor(),
                               grads.needed(3) ? empty(mask.shape(), sums) : Tensor(),
                               grads.needed(2) ? zeros(weight.shape(), sums) : Tensor()};
    if (!to.need_patches() && !to.dweight.defined()) return;

    const Patches buffer = patches();
    const Tensor weights = to.need_patches() ? weights_for_patches(problem, weight) : Tensor();
    auto order = orders.begin();
    for (const Patches::Chunk chunk : buffer.chunks()) {
      if (to.need_patches()) buffer.from_output_gradient(chunk, weights, dy);
      scatter(chunk, *order++, buffer.values(), to);
      if (to.dweight.defined()) buffer.to_weight_gradient(chunk, dy, to.dweight);
    }
    grads.add(0, to.dx);
    grads.add(1, to.doffset);
    grads.add(2, to.dweight);
    grads.add(3, to.dmask);
  }
};

}  // namespace

Tensor detail::deform_conv_by_functors(const ConvProblem& problem, const ConvInputs& in,
                                       const Tensor& offset, const Tensor& mask) {
  const TensorOptions coordinates = in.x.options(compute_dtype(in.x.dtype()), kNhwc);
  DeformPasses passes{{problem, offset.size(1) / problem.window.taps() / problem.window.rank, in.x,
                       converted(offset, coordinates), converted(mask, coordinates)},
                      converted(in.weight, in.x.dtype())};
  const Tensor y = passes.forward();
  add_bias(y, in.bias);
  return record(kOp, {in.x, offset, in.weight, mask, in.bias}, y,
                [passes](const Tensor& gradient, Gradients& grads) {
                  const Tensor dy = channels_last(gradient);
                  passes.backward(dy, grads);
                  if (grads.needed(4)) grads.add(4, sum_by_channel(dy, dy.size(1)));
                });
}

}  // namespace vt
