// What a training run tells its user, and the defaults that it picks from the data.
#include <iostream>

#include <vistape/data/formats/json.h>

#include "shell.h"
#include "train/wait_watch.h"

TEST_SUITE_BEGIN("run_report");

namespace {

// Returns the list's name. The truth is what the pretrained model predicts.
std::string predicted_pair(const Shell& user) {
  user.succeeds("predict flownet-toy a.png b.png -o truth.flo --device cpu");
  user.folder.file("scored.txt", "a.png b.png truth.flo\n");
  return "scored.txt";
}

double error_of(const Shell& user, const std::string& weights) {
  const std::string scores = user.succeeds("eval " + weights + " scored.txt --json --device cpu");
  return detail::parse_json("eval", scores)["mean"]["epe"].get<double>();
}

}  // namespace

TEST_CASE("starting weights are scored first, and stay the best if training only spoils them") {
  const Shell user;
  const std::string train = "train flownet-toy --device cpu --out run ";
  const std::string told =
      user.succeeds(train + "--init flownet-toy --steps 3 --crop 16 --lr 0.01 --validate " +
                    predicted_pair(user));
  CHECK((has(told, "step 0  val epe 0.000") && has(told, "beats the last weights")));
  CHECK(read_lines(user.folder / "run/metrics.csv")[1].starts_with("0,0,0,,"));
  CHECK(has(read_file(user.folder / "run/loss.svg"), "Validation epe"));
  CHECK(!has(read_file(user.folder / "run/loss.svg"), "nan"));
  CHECK(error_of(user, "run/model.safetensors") > 0.01);
  CHECK(error_of(user, "run/best.safetensors") < 1e-5);
  CHECK(has(user.succeeds(train + "--resume --steps 6"), "1 sample(s) for validation"));
  CHECK(error_of(user, "run/best.safetensors") < 1e-5);
}

TEST_CASE("the best weights are those of the checkpoint with the best score") {
  const Shell user;
  user.succeeds(
      "train flownet-toy --device cpu --out run --steps 10 --crop 16 --width 8 --validate " +
      predicted_pair(user));
  double best = INFINITY;
  for (std::string row : read_lines(user.folder / "run/metrics.csv")) {
    row.resize(row.rfind(','));
    if (!row.starts_with("step")) best = std::min(best, std::stod(row.substr(row.rfind(',') + 1)));
  }
  CHECK(error_of(user, "run/best.safetensors") == doctest::Approx(best).epsilon(1e-5));

  const std::string earlier = read_file(user.folder / "run/best.safetensors");
  user.succeeds("train flownet-toy --out run --steps 1 --width 8 --data scored.txt --validation 0");
  CHECK(!exists(user.folder / "run/best.safetensors"));
  CHECK((read_file(user.folder / "run/earlier/best.safetensors") == earlier));
}

TEST_CASE("a separate validation set is matched to the classes by name, and checked") {
  const Shell user;
  for (int i = 0; i < 6; ++i) {
    for (const auto& [name, level] : {std::pair("a", 0.5), {"dark", 0.0}, {"light", 0.9}}) {
      write_image(user.folder / text("train/", name, "/", i, ".png"),
                  rand({3, 8, 8}) * 0.1 + level);
      if (level != 0.5)
        write_image(user.folder / text("other/", name, "/", i, ".png"),
                    full({3, 9, 9}, level + 0.05));
    }
  }
  user.folder.file("other/dark/cut.png", "");
  const std::string train =
      "train swin-toy --data train --batch 9 --width 32 --no-augment --out run --validate ";
  const Outcome outcome = user.run(train + "other --steps 60");
  CHECK((has(outcome.out, "18 sample(s) for training") && has(outcome.out, "accuracy 100.000")));
  CHECK((has(outcome.out, "batches of 9x8x8") && has(outcome.err, "cut.png")));
  CHECK(outcome.err.find("cut.png") == outcome.err.rfind("cut.png"));
  user.fails(train + "train --steps 1", "18 of its samples are trained on too");
  user.succeeds(train + "train --steps 1 --unchecked");
  user.fails(train + "missing", "no such file");
  user.fails(train + "synthetic", "not the classes");
  write_image(user.folder / "other/new/0.png", rand({3, 8, 8}));
  user.fails(train + "other", "not trained on the class 'new'");
}

TEST_CASE("a damaged pair among the validation's is reported once") {
  const Shell user;
  user.folder.file("cut.flo", "PIEH");
  user.folder.file("both.txt",
                   "a.png b.png cut.flo\n" + read_file(user.folder / predicted_pair(user)));
  const Outcome run =
      user.run("train flownet-toy --steps 2 --crop 16 --width 8 --validate both.txt");
  CHECK((has(run.err, "cut.flo") && run.err.find("cut.flo") == run.err.rfind("cut.flo")));
}

TEST_CASE("the default crop fits every image") {
  const Shell user;
  write_image(user.folder / "tall.png", rand({3, 40, 25}));
  write_disparity(user.folder / "tall.pfm", rand({40, 25}));
  write_disparity(user.folder / "wide.pfm", rand({21, 30}));
  user.folder.file("list.txt", "a.png b.png wide.pfm\ntall.png tall.png tall.pfm\n");
  CHECK(has(user.succeeds("train ganet-toy --data list.txt --steps 1 --batch 1 --max-disparity 8"),
            "batches of 1x21x25"));
}

TEST_CASE(
    "waiting for data is reported once for each cause, and only if it takes most of the time") {
  std::ostringstream told;
  std::streambuf* before = std::cerr.rdbuf(told.rdbuf());
  cli::WaitWatch watch;
  const auto after = [&](double seconds, const LoaderStats& stats) {
    told.str("");
    watch.note({.seconds = seconds}, stats);
    return told.str();
  };
  const std::vector<std::string> lines = {after(1, {1, 10}), after(3, {1.8, 20}),
                                          after(5, {3.6, 30}), after(7, {5.5, 40}),
                                          after(9, {7, 40, 1, true})};
  std::cerr.rdbuf(before);
  CHECK((lines[0].empty() && lines[1].empty() && lines[3].empty()));
  CHECK((has(lines[2], "waits for data 90 %") && has(lines[2], "later epochs")));
  CHECK(has(lines[4], "--cache-gb"));
}
