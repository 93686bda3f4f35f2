// Pairs as real cameras give them get the right result, or a refusal that says why.
#include "shell.h"

TEST_SUITE_BEGIN("matching");

namespace {

Tensor part_of(const Tensor& image, int64_t top, int64_t left, int64_t height, int64_t width) {
  return slice(slice(image, 2, top, top + height), 3, left, left + width);
}

// The README's scene. The second view is moved up and to the right.
Batch scene_pair(int64_t up = 0, int64_t right = 0) {
  const Batch whole = read_pair("docs/left.png", "docs/right.png");
  return {part_of(whole.first, 32, 64, 112, 176),
          part_of(whole.second, 32 + up, 64 - right, 112, 176),
          {}};
}

// A wall at one disparity.
Batch wall_pair(int64_t disparity, int64_t width = 160) {
  const Ints size = {64, width + 2 * std::abs(disparity)};
  const auto noise = [&](int64_t grain) {
    return resize(rand({1, 3, size[0] / grain, size[1] / grain}), size);
  };
  const Tensor wall = (noise(3) + noise(12)) / 2;
  return {part_of(wall, 0, std::abs(disparity), 64, width),
          part_of(wall, 0, std::abs(disparity) + disparity, 64, width),
          {}};
}

double median_of(const Tensor& x) {
  return min(topk(reshape(x, {-1}), x.numel() / 2, 0).values).item();
}

void write_pair(const Shell& user, const std::string& name, const Batch& pair, int bits = 8) {
  write_image(user.folder / "l" / name, squeeze(pair.first, 0), {bits});
  write_image(user.folder / "r" / name, squeeze(pair.second, 0), {bits});
}

struct Matcher {
  std::unique_ptr<Model> model;
  Predictor predictor{*model};

  explicit Matcher(const std::string& name = "stereo")
      : model(load_model(name, devices().back()).model) {}
  Tensor operator()(const Batch& pair, const MatchOptions& options = {}) {
    return predictor.match(pair.first, pair.second, options).field;
  }
};

}  // namespace

TEST_CASE("match can interleave flow and spare the confidence, which changes no value") {
  const Batch pair = scene_pair();
  for (const std::string name : {"flow", "stereo"}) {
    Matcher match(name);
    const FieldEstimate usual = match.predictor.match(pair.first, pair.second);
    const FieldEstimate lean =
        Predictor(*match.model)
            .match(pair.first, pair.second,
                   {.flow_layout = Layout::channels_last, .gives_confidence = false});
    CHECK((usual.confidence.defined() && usual.field.layout() == Layout::planar));
    CHECK(!lean.confidence.defined());
    CHECK((lean.field.layout() == Layout::channels_last) == (name == "flow"));
    CHECK(max(abs(lean.field - usual.field)).item() < 0.01);
  }
}

TEST_CASE("swapped views are refused") {
  Matcher match;
  for (const Batch& pair : {scene_pair(), wall_pair(5), wall_pair(30)})
    CHECK_ERROR(match({pair.second, pair.first, {}}), "swapped", "--unchecked");
  CHECK_ERROR(Matcher("ganet-toy")(wall_pair(-12)), "swapped", "about 12 pixels");
  CHECK(match(wall_pair(-12), {.unchecked = true}).shape() == Shape{1, 64, 160});
}

TEST_CASE("rows that do not line up are refused, with how far") {
  Matcher match;
  for (const int64_t rows : {3, -5, 14})
    CHECK_ERROR(match(scene_pair(rows)), "do not line up",
                text("about ", std::abs(rows), " pixels"), "docs/stereo-cameras.md");
  Batch rolled = scene_pair();
  const Tensor places = pixel_grid(112, 176) - from_values({88, 56}, {2, 1, 1});
  rolled.second = warp(rolled.second, flip(places, 1) * from_values({-0.07, 0.07}, {2, 1, 1}));
  CHECK_ERROR(match(rolled), "do not line up");
}

TEST_CASE("views that share nothing are refused, but not a plain wall under blotchy noise") {
  Matcher match;
  const Batch pair = scene_pair();
  const Tensor elsewhere = resize(rand({1, 3, 14, 22}), {112, 176});
  for (const Tensor& other : {flip(pair.second, {2, 3}), elsewhere, 0 * elsewhere})
    CHECK_ERROR(match({pair.first, other, {}}), "unrelated", "--unchecked");
  const auto wall = [] { return 0.5 + resize(randn({1, 3, 28, 44}), {112, 176}) / 60; };
  CHECK(all(isfinite(match({wall(), wall(), {}}))));
  CHECK(all(isfinite(match({round(255 * wall()) / 255, round(255 * wall()) / 255, {}}))));
  CHECK(all(isfinite(Matcher("flow")({pair.first, elsewhere, {}}))));  // A video may have cuts.
}

TEST_CASE("good pairs keep the model's result: distant, identical, plain, dark or noisy too") {
  Matcher match;
  const Batch pair = scene_pair();
  const auto shot = [](const Tensor& image, double noise) {
    return to(clamp(255 * image + noise * randn(image.shape()), 0, 255), DType::u8);
  };
  const Tensor grey = 0 * pair.first + 0.4;
  for (const Batch& good : {pair, Batch{pair.first, pair.first, {}}, wall_pair(-1),
                            Batch{shot(pair.first / 12, 2), shot(pair.second / 9, 2), {}},
                            Batch{shot(pair.first, 25), shot(pair.second, 25), {}}})
    CHECK(mean(abs(match(good) - to(match.model->predict(good.first, good.second), Device::cpu())))
              .item() < 0.05);
  for (const Batch& hard :
       {scene_pair(1), Batch{grey, grey, {}}, Batch{shot(grey, 2), shot(grey, 2), {}},
        Batch{rand({1, 3, 1, 1}), rand({1, 3, 1, 1}), {}}})
    CHECK(all(isfinite(match(hard))));
  CHECK_ERROR(match({255 * pair.first, 255 * pair.second, {}}), "from 0 to 1");
}

TEST_CASE("the range follows the images, unless it is kept") {
  Matcher match;
  for (const int64_t disparity : {180, 230, 310}) {
    const Tensor found = match(wall_pair(disparity, 560));
    CHECK(std::abs(median_of(slice(found, 2, disparity)) - disparity) < 0.5);
  }
  CHECK(match.model->max_disparity() == 192);
  const auto narrow =
      load_model("ganet-toy", devices().back(), {.options = {{"max_disparity", 16}}}).model;
  const Batch pair = wall_pair(40);
  CHECK(std::abs(median_of(Predictor(*narrow).match(pair.first, pair.second).field) - 40) < 0.5);

  const Shell user;
  write_pair(user, "1.png", pair);
  const Outcome kept = user.run("predict ganet-toy l/1.png r/1.png -o d.pfm --max-disparity 16");
  CHECK((kept.status == 0 && has(kept.err, "end of the range")));
  CHECK(max(read_disparity(user.folder / "d.pfm")).item() < 17);
}

TEST_CASE("with an offset, disparity may be negative") {
  Matcher match;
  for (const auto& [disparity, offset] : {std::pair(-12, 30.0), {-3, 7.5}, {9, 20.0}, {9, -4.0}})
    CHECK(std::abs(median_of(match(wall_pair(disparity), {.offset = offset})) - disparity) < 0.3);
  CHECK(median_of(abs(match(scene_pair(0, 20), {.offset = 20}) + 20 - match(scene_pair()))) < 0.5);
  CHECK_ERROR(match(wall_pair(0), {.offset = NAN}), "offset");

  const Shell user;
  write_pair(user, "1.png", wall_pair(-10));
  user.folder.file("calib.txt", "cam0=[100 0 80; 0 100 32; 0 0 1]\ndoffs=30\nbaseline=2");
  user.succeeds(
      "predict stereo l/1.png r/1.png --calib calib.txt --depth z.pfm --min-confidence 0");
  CHECK(median_of(read_disparity(user.folder / "z.pfm")) == doctest::Approx(10).epsilon(0.02));
}

TEST_CASE("in a folder, a bad pair is reported and the rest go on") {
  const Shell user;
  for (const int64_t frame : {1, 2, 3})
    write_pair(user, text(frame, ".png"), wall_pair(frame == 2 ? -8 : 8));
  user.folder.file("stereo", "a file that hides no model");
  user.fails("predict stereo l r --out-dir d",
             "no result for 2: predict: the views seem to be swapped");
  CHECK((exists(user.folder / "d/3.pfm") && !exists(user.folder / "d/2.pfm")));
  user.succeeds("predict stereo l/2.png r/2.png --unchecked");
  user.fails("predict ./stereo l/1.png r/1.png", "./stereo");
}

TEST_CASE("few of 16 bits give what the full range gives") {
  const Shell user;
  const Batch pair = scene_pair();
  for (const std::string name : {"flow", "stereo"}) {
    Matcher match(name);
    const Tensor expected = match(pair);
    for (const auto& [black, levels] : {std::pair(0, 1023), {0, 4095}, {29'000, 600}}) {
      const auto narrow = [from = black, span = levels](const Tensor& image) {
        const Tensor is_hot = rand(image.shape().sub(2)) < 1e-4;
        return where(is_hot, 1, round(from + span * image) / 65535);
      };
      write_pair(user, "1.png", {narrow(pair.first), narrow(pair.second), {}}, 16);
      CHECK(median_of(abs(match({narrow(pair.first), narrow(pair.second), {}}) - expected)) < 0.15);
    }
    user.succeeds(text("predict ", name, " l/1.png r/1.png -o result.pfm"));
    const Path result = user.folder / "result.pfm";
    CHECK(median_of(abs((name == "flow" ? read_flow(result) : read_disparity(result)) - expected)) <
          0.15);
  }
  CHECK(variance(read_pair(user.folder / "l/1.png", user.folder / "r/1.png").first).item() > 0.01);

  // Ordinary contrast, 8 bits and mere noise stay as they are.
  for (Tensor image :
       {pair.first * 0.9, round(pair.first * 20) / 255, 0.5 + randn({1, 3, 32, 32}) / 100}) {
    Tensor other = image;
    CHECK_FALSE(detail::spread_levels(image, other));
  }
}

TEST_CASE("a border does not hide that levels are narrow") {
  const Tensor band = round(29'000 + 600 * scene_pair().first) / 65535;
  Tensor expected = band, other = band;
  REQUIRE(detail::spread_levels(expected, other));
  const Tensor x = arange(176), y = reshape(arange(112), {112, 1});
  const Tensor slanted = clamp(y - 3 - x / 20, 0, 1) * clamp(170 - x - y / 30, 0, 1);
  for (const Tensor& framed :
       {where((x > 8) & (y > 5), band, 0), where(x < 170, band, 1), band * slanted}) {
    Tensor first = framed, second = framed;
    REQUIRE(detail::spread_levels(first, second));
    CHECK(mean(part_of(abs(first - expected), 20, 20, 80, 130)).item() < 0.03);
  }
}

TEST_CASE("judging a pair leaves the program's random numbers alone") {
  Matcher match;
  const Batch swapped = wall_pair(-12);
  const auto draws = [] { return values_of(rand({4}, {devices().back()})); };
  manual_seed(3);
  const Values expected = draws();
  manual_seed(3);
  CHECK_ERROR(match(swapped), "swapped");
  CHECK(draws() == expected);
}
