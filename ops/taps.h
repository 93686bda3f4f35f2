#pragma once

#include <vistape/ops/pointwise.h>
#include <vistape/ops/support/tap_kernel.h>

// Differentiable ops that read elsewhere, from their forward rule alone. A rule gives the weight w
// with which tap t of a pixel p reads each cell q of a map. The three forms are the derivatives of
//
//     F = sum over p, t, q and channels c of  y[p, c] * w(p, t, q) * x[q, c]
//
// by y, by x and by a factor on each tap, so each has the other two as its backward.
//
// A rule is a struct with `VT_HD auto operator()(Tap tap, auto... numbers) const`, which returns
// tap.map(...), perhaps times a factor. The numbers are those of the parameters, as Duals.
//
// The map x and the pixels y are [N, C] and one to three more axes. Results are channels-last.
namespace vt {

struct TapOptions {
  int64_t taps = 1;
  /// The channels form this many equal runs, each with taps of its own.
  int64_t groups = 1;
  /// Keeps the taps apart: y then has taps * C channels, ordered (tap, channel).
  bool unfolds = false;
  /// Integers that name, for each sample of y, the sample of x that it reads. Otherwise its own.
  Tensor samples = {};
  /// Every tensor and shape is [N, ..., C] in place of [N, C, ...], as tokens are.
  bool channels_at_end = false;
};

/// A parameter tensor, which gives the rule K numbers. It is [N, groups * taps * K, y's pixels...],
/// ordered (group, tap, number), without the taps if it is per pixel. What all share may be left
/// out: N may be 1, and the groups and the pixels' axes may be missing.
template <int K, bool kPerTap>
struct TapParameter {
  static constexpr int kCount = K;
  static constexpr bool kIsPerTap = kPerTap;
  Tensor tensor;
};
template <int K = 1>
TapParameter<K, true> per_tap(const Tensor& tensor) {
  return {tensor};
}
template <int K = 1>
TapParameter<K, false> per_pixel(const Tensor& tensor) {
  return {tensor};
}

namespace detail {

enum class TapForm { gather, scatter, dot };

struct TapInput {
  Tensor tensor;
  int numbers;
  bool is_per_tap;
};

using TapRun = std::function<void(const TapPass& pass)>;

/// Of x and y, the one that the form makes is undefined, and has `shape`.
Tensor recorded_taps(std::string_view op, TapForm form, const Tensor& x, const Tensor& y,
                     const Shape& shape, const TapOptions& options,
                     const std::vector<TapInput>& parameters, const TapRun& forward,
                     const TapRun& backward);

// A bit for each of the rule's numbers, set if that is per tap.
template <class... Parameters>
constexpr uint64_t per_tap_bits() {
  uint64_t bits = 0;
  [[maybe_unused]] int first = 0;
  ((bits |= Parameters::kIsPerTap ? ~uint64_t{0} >> (64 - Parameters::kCount) << first : 0,
    first += Parameters::kCount),
   ...);
  return bits;
}

template <class Rule, size_t... I>
constexpr bool is_tap_rule(std::index_sequence<I...>) {
  if constexpr (kIsLambda<Rule>) {
    static_assert(sizeof(Rule) == 0,
                  "a rule is a struct with a VT_HD operator(): a GPU cannot run a lambda");
  } else if constexpr (RefusesArguments<Rule, Tap, typename AsDual<decltype(I)>::type...>) {
    static_assert(sizeof(Rule) == 0,
                  "a rule needs a const operator() that takes a Tap, and then an auto for each "
                  "number: per_tap<2>(tensor) gives two");
  } else if constexpr (!requires(const Rule rule) {
                         rule(Tap(), typename AsDual<decltype(I)>::type()...).is_nan;
                       }) {
    static_assert(sizeof(Rule) == 0, "a rule must return its cells, as from tap.map(y, x)");
  } else {
    return true;
  }
  return false;
}

inline namespace VT_COMPILER {

template <TapForm kForm, class Rule, class... Parameters>
Tensor taps_of(std::string_view op, const Rule& rule, const Tensor& x, const Tensor& y,
               const Shape& shape, const TapOptions& options, const Parameters&... parameters) {
  if constexpr ((std::is_same_v<Parameters, Tensor> || ...)) {
    static_assert(sizeof(Rule) == 0,
                  "to say what a rule gets from its tensors, wrap each in per_tap or per_pixel");
  } else if constexpr (constexpr int N = (0 + ... + Parameters::kCount);
                       is_tap_rule<Rule>(std::make_index_sequence<N>{})) {
    using Numbers = TapNumbers<N, per_tap_bits<Parameters...>()>;
    constexpr int kForward =
        kForm == TapForm::gather ? kGathers : (kForm == TapForm::scatter ? kScatters : kDots);
    constexpr int kBackward = ((kGathers | kScatters) & ~kForward) | kSlopes;
    return recorded_taps(
        op, kForm, x, y, shape, options,
        {{parameters.tensor, Parameters::kCount, Parameters::kIsPerTap}...},
        [&](const TapPass& pass) { run_taps<kForward, Numbers>(rule, pass); },
        [rule](const TapPass& pass) { run_taps<kBackward, Numbers>(rule, pass); });
  }
  return {};
}

}  // namespace VT_COMPILER
}  // namespace detail

inline namespace VT_COMPILER {

/// y[p, c] = sum over t and q of w(p, t, q) x[q, c], with this shape. A NaN place gives NaN at its
/// pixel, and no gradients.
template <class Rule, class... Parameters>
Tensor gather_taps(std::string_view name, const Rule& rule, const Tensor& x, const Shape& shape,
                   const TapOptions& options, const Parameters&... parameters) {
  return detail::taps_of<detail::TapForm::gather>(name, rule, x, {}, shape, options, parameters...);
}

/// x[q, c] = sum over p and t of w(p, t, q) y[p, c], with this shape. A NaN place adds nothing.
template <class Rule, class... Parameters>
Tensor scatter_taps(std::string_view name, const Rule& rule, const Tensor& y, const Shape& shape,
                    const TapOptions& options, const Parameters&... parameters) {
  return detail::taps_of<detail::TapForm::scatter>(name, rule, {}, y, shape, options,
                                                   parameters...);
}

/// For each tap, the sum over q and its group's c of y[p, c] w(p, t, q) x[q, c], or NaN for a NaN
/// place. The result is shaped as per_tap takes it, and is f32 for bf16.
template <class Rule, class... Parameters>
Tensor dot_taps(std::string_view name, const Rule& rule, const Tensor& y, const Tensor& x,
                const TapOptions& options, const Parameters&... parameters) {
  return detail::taps_of<detail::TapForm::dot>(name, rule, x, y, {}, options, parameters...);
}

}  // namespace VT_COMPILER
}  // namespace vt
