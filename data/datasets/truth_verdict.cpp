#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <functional>
#include <numeric>

#include <vistape/data/datasets/truth_verdict.h>
#include <vistape/ops/ops.h>

namespace vt::detail {
namespace {

using Offset = std::complex<float>;  // x + iy, in pixels.
using Reading = std::function<Offset(Offset)>;
constexpr int kPatchSide = 5, kPatchRadius = kPatchSide / 2;
using Patch = std::array<float, size_t{kPatchSide} * kPatchSide>;

// Bilinear, less its mean. NaN if it leaves the image.
Patch patch_at(const Tensor& grey, Offset centre) {
  const int64_t rows = grey.size(2), columns = grey.size(3);
  const float x = centre.real() - kPatchRadius, y = centre.imag() - kPatchRadius;
  if (!(x >= 0 && y >= 0 && x < columns - kPatchSide && y < rows - kPatchSide)) return {NAN};
  const float* corner = grey.data<float>() + int64_t(y) * columns + int64_t(x);
  Patch patch;
  for (int i = 0; i < std::ssize(patch); ++i) {
    const float* at = corner + i / kPatchSide * columns + i % kPatchSide;
    const float top = at[0] + (x - int(x)) * (at[1] - at[0]);
    const float bottom = at[columns] + (x - int(x)) * (at[columns + 1] - at[columns]);
    patch[i] = top + (y - int(y)) * (bottom - top) - *corner;  // So a flat patch is exactly 0.
  }
  const float level = std::reduce(patch.begin(), patch.end()) / patch.size();
  for (float& value : patch) value -= level;
  return patch;
}

float product_of(const Patch& a, const Patch& b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.F);
}

// A patch of the first image, with its place and truth in the pixels of its level of the pyramid.
struct Witness {
  Patch patch;
  Offset place, truth;

  // The correlation, which ignores gain and offset, times the patch's own contrast.
  float likeness(const Tensor& second, Offset motion) const {
    const Patch seen = patch_at(second, place + motion);
    return product_of(patch, seen) / std::sqrt(product_of(seen, seen) + 1e-20F);
  }
};

// One in each cell of a grid, so that patches hardly overlap and votes are independent. Only those
// with most contrast are kept, as the rest may show nothing but noise.
std::vector<Witness> witnesses_in(const Tensor& grey, const Tensor& flow, int64_t scale) {
  constexpr double kMostCells = 1024;
  const int64_t rows = flow.size(2), columns = flow.size(3);
  const auto cell = std::max<int64_t>(kPatchSide * scale, std::sqrt(rows * columns / kMostCells));
  const int64_t across = columns / cell;
  const float *u = flow.data<float>(), *v = u + rows * columns;
  std::vector<Witness> found;
  for (int64_t c = 0; c < rows / cell * across; ++c) {
    Offset place, truth;  // Of the cell's first few known pixels, whose mean has less noise.
    int known = 0;
    for (int64_t i = 0; i < cell * cell && known < kPatchSide; ++i) {
      const int64_t y = c / across * cell + i / cell, x = c % across * cell + i % cell;
      const Offset motion(u[y * columns + x], v[y * columns + x]);
      if (!std::isfinite(std::norm(motion))) continue;
      place += Offset(x + 0.5F, y + 0.5F);
      truth += motion;
      ++known;
    }
    place = place / float(known * scale) - Offset(0.5F, 0.5F);
    const Witness witness{patch_at(grey, place), place, truth / float(known * scale)};
    if (product_of(witness.patch, witness.patch) > 0) found.push_back(witness);
  }
  std::stable_sort(found.begin(), found.end(), [](const Witness& a, const Witness& b) {
    return product_of(a.patch, a.patch) > product_of(b.patch, b.patch);
  });
  found.resize(std::min<size_t>(found.size() / 2, kMostCells / 4));
  return found;
}

// On which of two readings of the truth matches better.
struct Votes {
  int won = 0, lost = 0;

  void add(const std::vector<Witness>& witnesses, const Tensor& second, const Reading& ours,
           const Reading& theirs) {
    for (const Witness& witness : witnesses) {
      const Offset a = ours(witness.truth), b = theirs(witness.truth);
      if (std::norm(a - b) < 1) continue;  // Too near to tell apart.
      const float lead = witness.likeness(second, a) - witness.likeness(second, b);
      won += lead > 0 ? 1 : 0;
      lost += lead < 0 ? 1 : 0;
    }
  }
  // By these odds, and by four standard deviations of chance.
  bool is_won(int odds) const {
    return won > odds * lost && won - lost > 4 * std::sqrt(won + lost);
  }
};

// The usual mistakes, each with the reading that undoes it. `typical` is a length in the truth.
std::vector<std::pair<std::string, Reading>> mistakes(bool is_flow, Offset size, float typical) {
  const auto times = [](Offset by) {
    return [by](Offset t) { return Offset(t.real() * by.real(), t.imag() * by.imag()); };
  };
  std::vector<std::pair<std::string, Reading>> all = {
      {"negated, or made for the images in the other order", times({-1, -1})}};
  for (const Offset whole : {size, size / 2.F, Offset(size.real(), size.real())})
    all.emplace_back("a share of the image's size; multiply it into pixels", times(whole));
  for (const float factor : {1 / 256.F, 1 / 16.F, 0.25F, 0.5F, 2.F, 4.F, 16.F, 256.F})
    all.emplace_back(
        text("in another unit, or for another size of image: ", factor, " times it fits better"),
        times({factor, factor}));
  if (is_flow) {
    all.emplace_back("(v, u); swap its channels",
                     [](Offset t) { return Offset(t.imag(), t.real()); });
    all.emplace_back("negated in u, which points right here", times({-1, 1}));
    all.emplace_back("negated in v, which points down here", times({1, -1}));
  }
  // Depth only comes near to explaining the images if it is about the size of the disparity.
  for (int step = -6; step <= 6 && !is_flow; ++step) {
    const float product = typical * typical * std::exp2(step / 4.F);
    all.emplace_back("depth; disparity is focal length x baseline / depth",
                     [product](Offset t) { return Offset(product / t.real()); });
  }
  return all;
}

// A still background is 0 too, but what moves before it is wider than a few pixels.
bool has_zeros_for_gaps(const Tensor& flow) {
  const Tensor length = reshape(norm(flow, 1), {-1});
  const Tensor moves = slice(length, 0, 0, length.numel() - 1) > 0;
  return sum(moves & equal(slice(length, 0, 1, length.numel()), 0)).item() > sum(moves).item() / 3;
}

}  // namespace

TruthVerdict judge_truth(const Batch& pair) {
  constexpr int kLeastWitnesses = 24;
  const bool is_flow = pair.truth.rank() == 4;
  if (is_flow && has_zeros_for_gaps(pair.truth))
    return {true, false, "sparse, with 0 for what is unknown; store NaN there, or add a mask"};
  const Tensor flow = is_flow ? pair.truth : pad(unsqueeze(-pair.truth, 1), {0, 0, 0, 0, 0, 1});
  const Offset size(flow.size(3), flow.size(2));
  const Reading as_given = [](Offset t) { return t; };
  Tensor first = mean(pair.first, 1, true), second = mean(pair.second, 1, true);
  TruthVerdict verdict;
  int widest_lead = 0;
  // Noise, blur and inexact truth hide the match in fine detail, so any level may show it.
  for (int64_t scale = 1;; scale *= 2) {
    const std::vector<Witness> witnesses = witnesses_in(first, flow, scale);
    if (witnesses.size() < kLeastWitnesses) return verdict;
    const auto beats_near_misses = [&](const Reading& reading) {
      Votes votes;
      for (const Offset way : {Offset(1, 0), {-1, 0}, {0, 1}, {0, -1}}) {
        const auto miss = [&](Offset t) { return reading(t) + way * (kPatchSide / 2.F); };
        if (is_flow || way.imag() == 0) votes.add(witnesses, second, reading, miss);
      }
      return votes.is_won(2);
    };
    verdict.is_judged = true;
    verdict.explains_images |= beats_near_misses(as_given);
    float typical = 0;
    for (const Witness& witness : witnesses) typical += std::abs(witness.truth) / witnesses.size();
    for (const auto& [name, reading] : mistakes(is_flow, size, typical)) {
      Votes votes;
      votes.add(witnesses, second, reading, as_given);
      if (votes.is_won(3) && votes.won - votes.lost > widest_lead && beats_near_misses(reading)) {
        verdict.mistake = name;
        widest_lead = votes.won - votes.lost;
      }
    }
    first = avg_pool(first, {2});
    second = avg_pool(second, {2});
  }
}

}  // namespace vt::detail
