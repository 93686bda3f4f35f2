// Predictor::match. A stereo result is doubted only if it does not explain its images, and a pair
// is refused only if another motion, which names the cause, explains them clearly better.
#include <vistape/data/datasets/witnesses.h>
#include <vistape/models/predictor.h>
#include <vistape/models/weights.h>
#include <vistape/ops/ops.h>
#include <vistape/tensor/random.h>

namespace vt {
namespace {

using detail::Offset, detail::Witness, detail::Witnesses;

// It works on copies of the views that are `scale` times smaller, which cost little and hide noise.
struct PairJudge {
  int64_t scale;
  Tensor left, right, disparity;
  Witnesses witnesses{to(mean(left, 1, true), TensorOptions{}),
                      to(mean(right, 1, true), TensorOptions{}), disparity, scale};

  // More disparity is not tried, since a patch at a near thing's edge rightly prefers it.
  bool is_content() const {
    const auto beats = [&](Offset miss) {
      return witnesses.votes(Witnesses::as_given, Witnesses::as_given, {miss}).is_won(2.5);
    };
    // A model gives 0 for what is negative, and part of a view may be.
    const detail::Votes at_zero = witnesses.votes(
        [](const Witness& w) { return w.motion.real() > -0.25 ? w.motion : Offset(NAN); },
        Witnesses::as_given, {1.5F});
    return !witnesses.are_enough() || (beats({1, 0}) && beats({0, 1}) && beats({0, -1}) &&
                                       2 * at_zero.lost < at_zero.won + 16);
  }

  // The `amount`s over `limit` among a field's motions, sorted and in full pixels; none unless
  // those motions clearly beat the disparity, at this share of all witnesses.
  std::vector<float> findings(const Tensor& field, float (*amount)(Offset), double limit,
                              double share) const {
    const auto motion_at = detail::motions_in(to(field, TensorOptions{}));
    std::vector<float> amounts;
    const auto suspect = [&](const Witness& witness) {
      const Offset motion = motion_at(witness.place + Offset(0.5F, 0.5F));
      if (!(amount(motion) * scale > limit)) return Offset(NAN);
      amounts.push_back(amount(motion) * scale);
      return motion;
    };
    const detail::Votes votes = witnesses.votes(suspect, Witnesses::as_given);
    std::sort(amounts.begin(), amounts.end());
    return votes.is_won(2) && votes.won >= share * witnesses.all.size() ? amounts
                                                                        : std::vector<float>();
  }

  // Near the largest disparity if that is past `range`, and else 0.
  double range_needed(const Model& stereo, double range) const {
    const detail::Override wider(detail::least_disparity_range, left.size(3) * 3 / 4);
    const auto found = findings(
        stereo.predict(left, right), [](Offset m) { return -m.real(); }, range, 0);
    return found.empty() ? 0 : found[found.size() * 9 / 10];
  }

  // The shares are more than a repeated pattern gives, on which flow can find other matches.
  void require_rectified(const Tensor& flow, int64_t shift) const {
    const double limit = std::max(1.75, 0.6 * scale);
    const auto refuse = [](const std::vector<float>& found, int64_t more, const char* cause,
                           const char* cure) {
      if (!found.empty())
        fail("predict", cause, std::round(found[found.size() / 2]) + more, " pixels. ", cure,
             ". If the pair is right as it is, add --unchecked");
    };
    refuse(findings(
               flow, [](Offset m) { return std::abs(m.imag()); }, limit, 0.25),
           0, "the rows of the two views do not line up, by about ",
           "Rectify the pair, as in docs/stereo-cameras.md");
    refuse(findings(
               flow, [](Offset m) { return m.real(); }, limit, 0.125),
           shift, "the views seem to be swapped: things lie further right in the second, by about ",
           "Give the left view first or, if the optical centres differ, the calibration");
  }
};

}  // namespace

Tensor Predictor::match(const Tensor& first, const Tensor& second, const MatchOptions& options) {
  require(first.rank() == 4 && first.size(0) == 1 && second.shape() == first.shape(), "match",
          "needs two images [1, 3, H, W] of one size, got ", first.shape(), " and ",
          second.shape());
  require(options.offset < first.size(3), "match", "the offset must be under the width, got ",
          options.offset);
  const auto ready = [&](const Tensor& x) {
    return detail::unit_range("match", to(detach(x), model_.device()),
                              {model_.device(), model_.options().dtype, x.layout()});
  };
  Tensor left = ready(first), right = ready(second);
  detail::spread_levels(left, right);
  const auto within = [&](double range) {
    const detail::Override wider(detail::least_disparity_range, int64_t(range * options.scale));
    Tensor field = at_scale(left, right, options.scale);
    require(min(isfinite(field)).item() != 0, "predict", "the model's output is not finite");
    return field;
  };
  if (model_.info().task != Task::stereo) return to(within(0), TensorOptions{});

  // Models find no negative disparity, so the views are moved apart, and lose no column.
  const auto shift = static_cast<int64_t>(std::ceil(std::max(options.offset, 0.0)));
  if (shift > 0) left = pad(left, {shift, 0, 0, 0}, {PadMode::replicate});
  if (shift > 0) right = pad(right, {0, shift, 0, 0}, {PadMode::replicate});
  const auto unshifted = [&](const Tensor& x) {
    return shift > 0 ? slice(x, 2, shift) - shift : x;
  };
  const int64_t side = std::max(left.size(2), left.size(3));
  const int64_t scale = std::max<int64_t>(side > 256 ? 2 : 1, (side + 511) / 512);
  const auto judge_of = [&](const Tensor& disparity) {
    const auto small = [&](const Tensor& x) {
      return avg_pool(x, {std::min(scale, x.size(2)), std::min(scale, x.size(3))});
    };
    return PairJudge{scale, small(left), small(right), to(disparity, TensorOptions{})};
  };

  const bool has_range = model_.max_disparity() > 0;
  const double range = model_.max_disparity() / options.scale + shift;
  const Tensor found = within(range);
  const bool piles_up = has_range && mean(found > 0.9 * range).item() > 0.02;
  PairJudge judge = judge_of(found);
  if (!piles_up && judge.is_content()) return unshifted(judge.disparity);

  const double needed = has_range ? judge.range_needed(model_, 0.9 * range) : 0;
  if ((piles_up || needed > 0) && !options.keeps_range) {
    // In steps, so that the frames of a clip share a captured call.
    judge = judge_of(within(64 * std::ceil(1.3 * std::max(needed, range) / 64)));
  } else if ((piles_up || needed > 0) && !std::exchange(has_warned_, true)) {
    print_warning(
        "predict",
        text("disparities are near or past the end of the range, ", range - shift,
             " pixels, and nearer things will be wrong; raise --max-disparity, or leave it out"));
  }
  if (!options.unchecked && !judge.is_content()) {
    if (!flow_) {
      // Making a model draws random numbers, and the program's own must not depend on its images.
      const Tensor counter = default_generator(model_.device()).state(), before = clone(counter);
      flow_ = detail::shipped_model("cascade-flow", model_.device(), {}).model;
      counter.copy_from(before);
    }
    judge.require_rectified(flow_->predict(judge.left, judge.right), shift);
  }
  return unshifted(judge.disparity);
}

}  // namespace vt
