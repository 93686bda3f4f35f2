#include <cmath>

#include <vistape/engine/graph.h>
#include <vistape/engine/profiler.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/sga.h>
#include <vistape/ops/sga_scan.h>
#include <vistape/tensor/copy.h>
#include <vistape/tensor/launch.h>

namespace vt {
namespace {

using detail::kLast;
using detail::kSgaWeights;

// Writes the guides, or with `draw` set, reads their gradients and writes that of the input.
template <class T>
struct SplitGuides {
  using A = Compute<T>;
  const T* raw;
  int64_t plane, channels;
  T* guides[4];
  const T* dguides[4];
  T* draw;

  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const int64_t pixel = row / 4;
    const int64_t start = (pixel + pixel / plane * (kSgaWeights - 1) * plane) * channels;
    const int64_t step = plane * channels;
    for (const int64_t c : lanes) {
      const int64_t first = (row * channels + c) * kSgaWeights;
      A weights[kSgaWeights];
      A size = 0;
      for (int k = 0; k < kSgaWeights; ++k) size += std::abs(weights[k] = raw[first + k]);
      const A scale = 1 / larger(size, A(1e-12));
      if (draw == nullptr) {
        for (int k = 0; k < kSgaWeights; ++k)
          guides[row % 4][start + k * step + c] = T(weights[k] * scale);
        continue;
      }
      A given[kSgaWeights];
      A pull = 0;
      for (int k = 0; k < kSgaWeights; ++k)
        pull += weights[k] * (given[k] = dguides[row % 4][start + k * step + c]);
      pull *= size < A(1e-12) ? 0 : scale;
      for (int k = 0; k < kSgaWeights; ++k)
        draw[first + k] = T(scale * (given[k] - (A(weights[k] > 0) - A(weights[k] < 0)) * pull));
    }
  }
};

// Fills `guides`, or if `draw` is defined, takes them as gradients and fills that.
void split_guides(const Tensor& raw, const std::vector<Tensor>& guides, const Tensor& draw) {
  dispatch_float("sga_guides", raw.dtype(), [&]<class T>() {
    SplitGuides<T> functor{raw.data<T>(kLast),
                           raw.size(2) * raw.size(3),
                           guides[0].size(1),
                           {},
                           {},
                           detail::mutable_data_or_null<T>(draw, kLast)};
    for (int i = 0; i < 4; ++i) {
      if (draw.defined())
        functor.dguides[i] = guides[i].data<T>(kLast);
      else
        functor.guides[i] = guides[i].mutable_data<T>(kLast);
    }
    launch_rows(raw.device(), {raw.size(0) * functor.plane * 4, functor.channels, 16}, functor);
  });
}

}  // namespace

std::vector<Tensor> sga_guides(const Tensor& weights) {
  constexpr std::string_view kOp = "sga_guides";
  const ProfileRange range(kOp);
  detail::require_rank(kOp, "the weights", weights, 4, "[N, 20 C, H, W]");
  detail::float_inputs(kOp, {weights});
  require(weights.size(1) % (4 * kSgaWeights) == 0, kOp,
          "the channels must be a multiple of 20, got ", weights.shape());
  const Tensor raw = detail::channels_last(weights);
  std::vector<Tensor> guides(4);
  for (Tensor& guide : guides) {
    guide =
        empty({raw.size(0), raw.size(1) / (4 * kSgaWeights), kSgaWeights, raw.size(2), raw.size(3)},
              raw.options(kLast));
  }
  split_guides(raw, guides, {});
  return record_many(kOp, {weights}, guides,
                     [raw](const std::vector<Tensor>& dguides, Gradients& grads) {
                       const Tensor draw = empty(raw.shape(), raw.options(kLast));
                       split_guides(raw, dguides, draw);
                       grads.add(0, draw);
                     });
}

}  // namespace vt
