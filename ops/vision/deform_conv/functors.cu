// Sample a chunk of patches, then multiply as a plain convolution does. A row is one tap of one
// pixel: its lanes work out the corners once and sweep the channels in packs. Backward is one pass
// over the patches' gradient, which yields the gradients of x, offset and mask and leaves the
// patches themselves in the same buffer, ready for the weight's gradient.
#include <numeric>

#include <vistape/ops/nn/bias.h>
#include <vistape/ops/vision/deform_conv/cell.h>
#include <vistape/tensor/scatter.h>

namespace vt {
namespace {

using namespace detail;
constexpr std::string_view kOp = "deform_conv";

template <class T, int V, int kAxes>
struct SamplePatches {
  using A = Compute<T>;
  OffsetField<A, int64_t, kAxes> field;
  SampledTensors<T> t;

  VT_HD void operator()(int64_t index, Lanes lanes) const { sweep<false>(index, lanes, {}); }
  VT_HD void operator()(int64_t index, Lanes lanes, Scatter<A> dx) const {
    sweep<true>(index, lanes, dx);
  }

  template <bool kBackward>
  VT_HD void sweep(int64_t index, Lanes lanes, Scatter<A> dx) const {
    const auto row = field.land(index, !kBackward);
    const auto weights = row.weights(1);
    Pack<A, 1 << kAxes> matches = {};
    for (const int64_t pack : lanes) {
      const auto for_each_corner = [&](const auto& visit) {
        VT_UNROLL
        for (int corner = 0; corner < 1 << kAxes; ++corner)
          if (has_bit(row.inside, corner))
            visit(corner, field.place(row.low_corner + pack * V, corner));
      };
      T* patch = t.patches + row.patch + field.spread(row.first_channel + pack * V);
      const Pack<A, V> given = kBackward && t.has_gradient ? load<V>(patch) : Pack<A, V>{};
      Pack<A, V> value = {};
      for_each_corner([&](int corner, int64_t at) {
        const Pack<A, V> pixel = load<V>(t.x + at);
        value += pixel * weights[corner];
        matches[corner] += given.dot(pixel);
      });
      if (!kBackward || (t.refills && !dx.is_rehearsal)) store(patch, value * row.modulation);
      if (dx.wanted())
        for_each_corner([&](int corner, int64_t at) {
          dx.add(at, given * (row.modulation * weights[corner]));
        });
    }
    VT_UNROLL
    for (int by = 0; kBackward && by < 4; ++by) {
      A* gradient = by == 3 ? t.dmask : by < kAxes ? t.doffset : nullptr;
      if (gradient == nullptr) continue;
      const A slope = lanes.sum(row.slopes(matches)[by]);
      if (lanes.leads())
        gradient[by == 3 ? row.index : row.index * kAxes + by] =
            by == 3 ? slope : slope * row.modulation;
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

  // Calls body(a SamplePatches, its rows) for a chunk.
  template <int kWidest, class Body>
  void dispatch(Patches::Chunk chunk, const Tensor& values, const SamplingGradients& to,
                const Body& body) const {
    const int64_t neighbours = std::gcd(per_group(), per_deformable_group());
    const auto in_packs = [&]<class T, int V>() {
      if (V == 1 && kWidest > kScatterWidth && may_tune(x.device(), x.dtype()))
        note_kernel("untuned");
      dispatch_axes([&]<int kAxes>() {
        body(SamplePatches<T, V, kAxes>{{*this, chunk}, {*this, values, to}},
             Rows{rows(chunk.count), per_deformable_group() / V, V << kAxes});
      });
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
        return sample_by_cell_cuda(*this, chunk, orders.back(), values, {});
    }
    dispatch<8>(chunk, values, {},
                [&](const auto& sample, const Rows& all) { launch_rows(x.device(), all, sample); });
  }

  void scatter(Patches::Chunk chunk, [[maybe_unused]] const Tensor& order, const Tensor& values,
               const SamplingGradients& to) const {
    if constexpr (kWithCuda) {
      if (order.defined() && !mode().deterministic)
        return sample_by_cell_cuda(*this, chunk, order, values, to);
    }
    const int64_t sample = problem.window.out_pixels();
    const int64_t runs =
        chunk.first % sample == 0 && chunk.count % sample == 0 ? chunk.count / sample : 1;
    dispatch<kScatterWidth>(
        chunk, values, to, [&]<class Functor>(const Functor& sample, const Rows& all) {
          scatter_add<typename Functor::A>(x.device(), to.dx, {all, runs, kNhwc}, sample);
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
