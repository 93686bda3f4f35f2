// A group norm is an instance norm whose few totals are pooled within the groups between passes.
#include <vistape/ops/nn/normalizer.h>
#include <vistape/ops/norm.h>

namespace vt {
namespace {

using namespace detail;

template <class A>
struct PoolMoments {
  int64_t size;
  A *mean, *variance;
  VT_HD void operator()(int64_t group) const {
    const int64_t first = group * size;
    A centre = 0;
    for (int64_t map = first; map < first + size; ++map) centre += mean[map] - mean[first];
    centre = mean[first] + centre / A(size);
    A spread = 0;
    for (int64_t map = first; map < first + size; ++map)
      spread += variance[map] + (mean[map] - centre) * (mean[map] - centre);
    for (int64_t map = first; map < first + size; ++map) {
      mean[map] = centre;
      variance[map] = spread / A(size);
    }
  }
};

// Gives each map its group's totals of weight * sum.
template <class A>
struct PoolSums {
  int64_t size, channels;
  const A *weight, *along, *plain;
  SplitSums<A, 1> keep;
  VT_HD void operator()(int64_t group) const {
    const int64_t first = group * size;
    TwoSums<A, 1> sums = {};
    for (int64_t map = first; map < first + size; ++map) {
      const auto factor = pack_or<1>(weight, map % channels, 1);
      sums += {factor * along[map], factor * plain[map]};
    }
    for (int64_t map = first; map < first + size; ++map) keep(map, sums);
  }
};

Normalizer::Sums pooled(const Normalizer& normalizer, const Normalizer::Sums& sums, int64_t size) {
  const double share = 1 / static_cast<double>(size * normalizer.pixels);
  if (size == 1) return {sums.along, sums.plain, share};
  Normalizer::Sums result{normalizer.per_map(), normalizer.per_map(), share, true};
  const auto run = [&]<class A>(A) {
    launch(sums.along.device(), sums.along.numel() / size,
           PoolSums<A>{size,
                       normalizer.x.size(1),
                       data_or_null<A>(normalizer.affine.weight),
                       sums.along.data<A>(),
                       sums.plain.data<A>(),
                       {result.along.mutable_data<A>(), result.plain.mutable_data<A>()}});
  };
  sums.along.dtype() == DType::f64 ? run(double{}) : run(float{});
  return result;
}

Tensor normalized(std::string_view op, const Tensor& input, int64_t groups, const Tensor& weight,
                  const Tensor& bias, const GroupNormOptions& options) {
  const ProfileRange range(op);
  const std::vector<Tensor> inputs = {input, weight, bias, options.residual};
  float_inputs(op, inputs);
  require(input.rank() >= 2, op, "the input must be [N, C, ...], got ", input.shape());
  const int64_t channels = input.size(1);
  require(groups > 0 && channels > 0 && channels % groups == 0, op,
          "the channels must be a positive multiple of groups, got ", input.shape(), " in ", groups,
          " group(s)");
  require(options.eps > 0, op, "eps must be positive, got ", options.eps);
  require_shape(op, "the residual", options.residual, input.shape());
  const Affine affine(op, input, channels, weight, bias);
  const int64_t samples = input.size(0), pixels = input.shape().sub(2).numel();
  const int64_t size = channels / groups;

  Normalizer normalizer{op,     channels_last(input), samples,    pixels,
                        affine, options.activation,   options.eps};
  normalizer.measure();
  const auto pool = [&]<class A>(A) {
    launch(input.device(), samples * groups,
           PoolMoments<A>{size, normalizer.mean.mutable_data<A>(),
                          normalizer.variance.mutable_data<A>()});
  };
  if (size > 1) input.dtype() == DType::f64 ? pool(double{}) : pool(float{});
  const Tensor y = normalizer.output(options.residual, {});
  return record(op, inputs, y, [=](const Tensor& dy, Gradients& grads) {
    normalizer.backward(dy, grads, [&](const auto& own) { return pooled(normalizer, own, size); });
  });
}

}  // namespace

Tensor group_norm(const Tensor& input, int64_t groups, const Tensor& weight, const Tensor& bias,
                  const GroupNormOptions& options) {
  return normalized("group_norm", input, groups, weight, bias, options);
}

Tensor instance_norm(const Tensor& input, const Tensor& weight, const Tensor& bias,
                     const GroupNormOptions& options) {
  require(input.rank() >= 3, "instance_norm", "the input must be [N, C] and spatial axes, got ",
          input.shape());
  return normalized("instance_norm", input, input.size(1), weight, bias, options);
}

}  // namespace vt
