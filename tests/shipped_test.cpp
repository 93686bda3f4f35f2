// What the shipped flow and stereo must get right.
#include "support.h"

TEST_SUITE_BEGIN("shipped");

namespace {

FieldEstimate shipped_estimate(const std::string& name, const Tensor& first, const Tensor& second) {
  const auto model = load_model(name, devices().back()).model;
  return Predictor(*model).match(first, second);
}

Tensor shot_of(const Tensor& scene, double noise, int64_t channels) {
  const Tensor levels = 255 * scene + noise * randn(scene.shape().with(1, channels));
  return clamp(round(levels), 0, 255) / 255;
}

}  // namespace

TEST_CASE("a shift of a third of the width is found, and what leaves the frame is less sure") {
  for (const int64_t shift : {50, 240}) {
    const Tensor wide = flow_scenes(Generator(2, {}), {1, 125, 4 * shift}).first;
    for (const std::string name : {"flow", "stereo"}) {
      const auto [field, confidence] =
          shipped_estimate(name, slice(wide, 3, 0, 3 * shift), slice(wide, 3, shift));
      const Tensor truth = name == "flow" ? from_values({-1, 0}, {2, 1, 1}) : ones({});
      CHECK(mean(abs(slice(field, -1, shift) - shift * truth)).item() < 0.2);
      CHECK(mean(slice(confidence, -1, shift)).item() > 0.95);
      CHECK(mean(slice(confidence, -1, 0, shift)).item() < 0.7);
    }
  }
}

// Both views' padding lies in one place, and looks like something that has not moved.
TEST_CASE("the padding to a multiple of 16 does not draw the last columns to zero") {
  manual_seed(1);
  const Tensor wide = expand(resize(rand({1, 1, 28, 50}), {112, 200}), {1, 3, 112, 200});
  for (const int64_t width : {113, 114, 116, 120, 128}) {
    const Tensor first = slice(wide, 3, 0, width), second = slice(wide, 3, 38, 38 + width);
    for (const std::string name : {"flow", "stereo"}) {
      const Tensor truth = name == "flow" ? from_values({-38, 0}, {2, 1, 1}) : full({}, 38);
      const Tensor edge = slice(shipped_estimate(name, first, second).field, -1, -4);
      CHECK_MESSAGE(mean(abs(edge - truth)).item() < 0.2, text(name, " at ", width));
    }
  }
}

TEST_CASE("stereo finds a disparity of half the width in a low strip, and does not refuse it") {
  manual_seed(1);
  for (const auto& [height, width] : {std::pair(48, 225), {96, 450}, {96, 600}}) {
    for (int trial = 0; trial < 4; ++trial) {
      const int64_t shift = width / 2 + 10;
      const Tensor wide =
          resize(rand({1, 3, height / 4, 240}), {height, 960}, {Interpolation::nearest});
      const Tensor found =
          shipped_estimate("stereo", slice(wide, 3, 0, width), slice(wide, 3, shift, shift + width))
              .field;
      CHECK_MESSAGE(mean(abs(slice(found, -1, shift) - shift)).item() < 0.5, text(found.shape()));
    }
  }
}

TEST_CASE("still frames have no flow, plain, noisy and small ones too") {
  const Tensor scene = read_pair("docs/left.png", "docs/left.png").first;
  for (const Tensor& still :
       {scene, full({1, 3, 240, 320}, 0.5), full({1, 3, 120, 160}, 0.2), full({1, 3, 64, 64}, 0.8),
        full({1, 3, 48, 64}, 0.8), full({1, 3, 64, 400}, 0.5)}) {
    for (const auto& [noise, channels] : {std::pair(0, 1), {3, 1}, {3, 3}, {5, 1}}) {
      const Tensor flow =
          shipped_estimate("flow", shot_of(still, noise, channels), shot_of(still, noise, channels))
              .field;
      CHECK_MESSAGE(mean(norm(flow, 1)).item() < 0.5, text(still.shape()));
    }
  }
}

TEST_CASE("still views have no disparity, which is only a guess on a blank one") {
  manual_seed(1);
  const Tensor scene = read_pair("docs/left.png", "docs/left.png").first;
  for (const Tensor& still : {scene, full({1, 3, 240, 320}, 0.5), full({1, 3, 120, 160}, 0.2)}) {
    for (const double noise : {0, 1, 3}) {
      const auto [field, confidence] =
          shipped_estimate("stereo", shot_of(still, noise, 3), shot_of(still, noise, 3));
      CHECK(mean(field).item() < 0.5);
      if (max(still).item() == min(still).item()) CHECK(mean(confidence).item() < 0.5);
    }
  }
}

TEST_CASE("on real pairs, the least confident fifth holds two thirds of stereo's bad pixels") {
  if (real_data().empty()) return;
  const Dataset pairs = open_dataset(real_data() / "stereo.txt", Task::stereo);
  std::vector<Scores> scores;
  for (int64_t i = 0; i < pairs.size(); ++i) {
    const Batch pair = pairs.read(i);
    scores.push_back(score_samples(
        Task::stereo, shipped_estimate("stereo", pair.first, pair.second), pair.truth)[0]);
  }
  const Scores all = mean_scores(scores);
  const std::map<std::string, double> figures(all.begin(), all.end());
  CHECK(figures.at("bad2") < 8);
  CHECK(figures.at("bad2_80") < figures.at("bad2") / 3);
}
