// What a cascade is taught: each estimate at its own level, and whether it is right.
#include <vistape/models/cascade.h>
#include <vistape/ops/ops.h>
#include <vistape/ops/pointwise.h>

namespace vt {
namespace detail::cascade {

// The absolute error, flattening past the knee, so that pixels which nothing could get right do not
// drown the fine errors.
struct Penalty {
  double knee;
  template <class T>
  VT_HD T operator()(T estimate, T truth) const {
    return isfinite(truth)
               ? (sqrt(abs(estimate - truth) + knee) - sqrt(T(knee))) * (2 * sqrt(T(knee)))
               : T(0);
  }
};

// The cross entropy of a confidence, against a label that is a half at an error of `tolerance`.
struct Surprise {
  double tolerance;
  template <class T>
  VT_HD T operator()(T logit, T error, T most) const {
    if (!isfinite(error)) return T(0);
    return (softplus(logit) - logit * most / (1 + square(square(error / tolerance)))) / 2;
  }
};

// The pixels that leave the frame, or land where one with another motion and more trust does.
Tensor hidden_pixels(const Tensor& truth, const Tensor& logit) {
  const Tensor flow = truth.size(1) == 2 ? truth : pad(-truth, {0, 0, 0, 0, 0, 1});
  const Tensor front = softmax_splat(where(isfinite(flow), flow, 0), flow, 16 * sigmoid(logit));
  return norm(warp(front, flow, {WarpPadding::zeros}) - flow, 1, true) > 2;
}

}  // namespace detail::cascade

Tensor Cascade::loss_of(const std::vector<Tensor>& outputs, const Tensor& truth) const {
  using namespace detail::cascade;
  const Tensor& last = outputs.back();
  // The padding is taught too. It looks still, and would draw the pixels beside it to zero.
  const Tensor whole =
      pad_to_multiple(to(truth.rank() == 3 ? unsqueeze(truth, 1) : truth, last.options()), 16);
  Tensor total = zeros({}, options());
  for (auto estimate = outputs.begin(); estimate != outputs.end();) {
    // A cell's truth is one pixel's, since a mean across an edge belongs to neither side.
    const int64_t height = estimate->size(2), stride = last.size(2) / height;
    const Tensor cells =
        slice(slice(whole, 2, stride / 2, kEnd, stride), 3, stride / 2, kEnd, stride) / stride;
    // Coarse levels are to mend gross errors, and fine ones to be exact.
    const Penalty penalty{std::pow(stride, 1.5) / static_cast<double>(2 * axes())};
    std::vector<Tensor> penalties;
    for (; estimate != outputs.end() && estimate->size(2) == height; ++estimate) {
      const bool has_trust = estimate->size(1) > axes();
      const auto parts = has_trust ? split(*estimate, {axes(), 1}, 1) : std::vector{*estimate};
      penalties.push_back(sum(pointwise("penalty", penalty, parts[0], cells)));
      if (!has_trust) continue;
      // However right, a blank view's disparity of 0 is a guess, like a pixel that one view hides.
      Tensor most = ones({}, options());
      if (axes() == 1) most = where(cells <= 0, 0.4, most);
      if (stride == 1) most = where(hidden_pixels(cells, detach(parts[1])), 0.4, most);
      penalties.back() +=
          sum(pointwise("surprise", Surprise{0.25 + 1.5 / static_cast<double>(stride)}, parts[1],
                        norm(detach(parts[0]) - cells, 1, true), most)) *
          axes();
    }
    total = total + mean(stack(penalties)) / mean_divisor(sum(isfinite(cells)), last.dtype());
  }
  return total;
}

}  // namespace vt
