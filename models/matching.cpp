// Predictor::match. A stereo result is doubted only if it does not explain its images, and a pair
// is refused only if another motion, which names the cause, explains them clearly better, or if
// none explains anything.
#include <vistape/data/datasets/witnesses.h>
#include <vistape/models/predictor.h>
#include <vistape/models/weights.h>
#include <vistape/ops/ops.h>
#include <vistape/tensor/backend/copy.h>
#include <vistape/tensor/random.h>

namespace vt {
namespace {

using detail::Offset, detail::Witness, detail::Witnesses;

// It works on copies of the views that are `scale` times smaller, which cost little and hide noise.
struct PairJudge {
  int64_t scale;
  Tensor left, right;
  FieldEstimate found;
  Witnesses witnesses{to(mean(left, 1, true), TensorOptions{}),
                      to(mean(right, 1, true), TensorOptions{}), found.field, scale};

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

  // Gives each witness its motion in a small field.
  static Witnesses::Reading reading_of(const Tensor& field) {
    return [motion_at = detail::motions_in(to(field, TensorOptions{}))](const Witness& witness) {
      return motion_at(witness.place + Offset(0.5F, 0.5F));
    };
  }

  // The `quantile` of the motions along `axis` that are over `limit`, in full pixels; 0 unless
  // those motions clearly beat the disparity, at this `share` of all witnesses.
  double finding(const Witnesses::Reading& reading, Offset axis, double limit, double share,
                 double quantile = 0.5) const {
    std::vector<float> amounts;
    const auto suspect = [&](const Witness& witness) {
      const Offset motion = reading(witness);
      const float amount =
          scale * (std::abs(motion.imag() * axis.imag()) + motion.real() * axis.real());
      if (amount > limit) amounts.push_back(amount);
      return amount > limit ? motion : Offset(NAN);
    };
    const detail::Votes votes = witnesses.votes(suspect, Witnesses::as_given);
    if (!votes.is_won(2) || votes.won < share * witnesses.all.size()) return 0;
    std::sort(amounts.begin(), amounts.end());
    return amounts[static_cast<size_t>(quantile * amounts.size())];
  }

  // Near the largest disparity if that is past `range`, and else 0.
  double range_needed(const Model& stereo, double range) const {
    const detail::Override wider(detail::least_disparity_range, left.size(3) * 3 / 4);
    return finding(reading_of(stereo.predict(left, right)), {-1, 0}, range, 0, 0.9);
  }

  // The shares are more than a repeated pattern gives, on which flow can find other matches.
  void require_rectified(const Witnesses::Reading& flow, int64_t shift, bool was_spread) const {
    const auto refuse_if = [](bool is_wrong, const auto&... cause) {
      require(!is_wrong, "predict", cause..., ". If the pair is right as it is, add --unchecked");
    };
    const double limit = std::max(1.75, 0.6 * scale);
    const double apart = std::round(finding(flow, {0, 1}, limit, 0.25));
    refuse_if(apart > 0, "the rows of the two views do not line up, by about ", apart,
              " pixels. Rectify the pair, as in docs/stereo-cameras.md");
    const double further = std::round(finding(flow, {1, 0}, limit, 0.125));
    refuse_if(further > 0, "the views seem to be swapped: things lie about ", further + shift,
              " pixels further right in the second. Give the left view first or, if the optical "
              "centres differ, the calibration");
    // Spreading makes mere noise look like a scene.
    refuse_if(!was_spread && witnesses.find_nothing(flow),
              "the views seem unrelated: little of the first is found in the second");
  }
};

}  // namespace

FieldEstimate Predictor::match(const Tensor& first, const Tensor& second,
                               const MatchOptions& options) {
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
  const bool was_spread = is_float(first.dtype()) && detail::spread_levels(left, right);
  const auto within = [&](double range) {
    const detail::Override wider(detail::least_disparity_range, int64_t(range * options.scale));
    return at_scale(left, right, options.scale);
  };
  const auto on_cpu = [&](const FieldEstimate& estimate) -> FieldEstimate {
    const auto& [field, confidence] = estimate;
    require(min(isfinite(field)).item() != 0, "predict", "the model's output is not finite");
    return {to(field, {.layout = field.rank() == 4 ? options.flow_layout : Layout::planar}),
            detail::converted(options.gives_confidence ? confidence : Tensor(), TensorOptions{})};
  };
  if (model_.info().task != Task::stereo) return on_cpu(within(0));

  // Models find no negative disparity, so the views are moved apart, and lose no column.
  const auto shift = static_cast<int64_t>(std::ceil(std::max(options.offset, 0.0)));
  if (shift > 0) left = pad(left, {shift, 0, 0, 0}, {PadMode::replicate});
  if (shift > 0) right = pad(right, {0, shift, 0, 0}, {PadMode::replicate});
  const int64_t side = std::max(left.size(2), left.size(3));
  const int64_t scale =  // The copies keep 96 rows, since in fewer a far match can be lost.
      std::clamp<int64_t>(left.size(2) / 96, 1, std::max(side > 256 ? 2L : 1L, (side + 511) / 512));
  const Ints cell = {scale, std::min(scale, left.size(3))};
  const auto judge_of = [&](const FieldEstimate& estimate) {
    return PairJudge{scale, avg_pool(left, cell), avg_pool(right, cell), on_cpu(estimate)};
  };

  const bool has_range = model_.max_disparity() > 0;
  const double range = model_.max_disparity() / options.scale + shift;
  const FieldEstimate on_device = within(range);
  const bool piles_up = has_range && mean(on_device.field > 0.9 * range).item() > 0.02;
  PairJudge judge = judge_of(on_device);
  const bool is_in_doubt = piles_up || !judge.is_content();
  const double needed = has_range && is_in_doubt ? judge.range_needed(model_, 0.9 * range) : 0;
  const bool is_short = piles_up || needed > 0;
  // In steps, so that the frames of a clip share a captured call.
  if (is_short && !options.keeps_range)
    judge = judge_of(within(64 * std::ceil(1.3 * std::max(needed, range) / 64)));
  if (is_short && options.keeps_range && !std::exchange(has_warned_, true)) {
    print_warning(
        "predict",
        text("disparities are near or past the end of the range, ", range - shift,
             " pixels, and nearer things will be wrong; raise --max-disparity, or leave it out"));
  }
  if (is_in_doubt && !options.unchecked && !judge.is_content()) {
    if (!flow_) {
      // Making a model draws random numbers, and the program's own must not depend on its images.
      const Tensor counter = default_generator(model_.device()).state(), before = clone(counter);
      flow_ = detail::shipped_model("cascade-flow", model_.device(), {}).model;
      counter.copy_from(before);
    }
    judge.require_rectified(PairJudge::reading_of(flow_->predict(judge.left, judge.right)), shift,
                            was_spread);
  }
  if (shift == 0) return judge.found;
  const auto& [field, confidence] = judge.found;
  return {slice(field, 2, shift) - shift,
          confidence.defined() ? slice(confidence, 2, shift) : Tensor()};
}

}  // namespace vt
