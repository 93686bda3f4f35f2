// No command replaces what is not its own, or goes on with something other than what was meant.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "shell.h"

TEST_SUITE_BEGIN("lost_work");

namespace {

namespace fs = std::filesystem;
const std::string kTrain = "train flownet-toy --crop 16 --batch 2 --width 8 --device cpu ";

void write_classes(const Shell& user, const std::string& root,
                   const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    for (int i = 0; i < 3; ++i)
      write_image(user.folder / root / name / text(i, ".png"), rand({3, 16, 64}));
  }
}

}  // namespace

TEST_CASE("a folder takes one run at a time, and a killed run leaves no lock") {
  const Shell user;
  const auto is_locked = [&] {
    const int folder = open((user.folder / "run").c_str(), O_RDONLY);
    const bool failed = flock(folder, LOCK_EX | LOCK_NB) != 0;
    close(folder);
    return failed;
  };
  const int first = user.start(kTrain + "--minutes 1 --out run");
  while (!exists(user.folder / "run/.unsaved-run") && !exists(user.folder / "run/loss.svg"))
    usleep(1000);
  CHECK(is_locked());
  const Shell other;
  fs::create_directory_symlink(user.folder / "run", other.folder / "link");
  other.fails(kTrain + "--steps 1 --out link", "another run");
  other.fails(kTrain + "--resume --out link/.", "another run");
  kill(first, SIGKILL);
  user.finish(first);
  other.succeeds(kTrain + "--steps 1 --out link");
}

TEST_CASE("--resume does not take an earlier run for one that was killed before saving") {
  const Shell user;
  user.succeeds(kTrain + "--steps 2 --out run");
  const std::string weights = read_file(user.folder / "run/model.safetensors");
  user.fails(kTrain + "--out run --data mistyped", "mistyped");
  user.succeeds(kTrain + "--resume --out run");
  user.interrupt(kTrain + "--steps 1000000 --out run", SIGKILL, "out", "training flownet-toy");
  user.fails(kTrain + "--resume --out run", "nothing to resume");
  user.fails(kTrain + "--resume --steps 4 --out run", "nothing to resume");
  CHECK((read_file(user.folder / "run/model.safetensors") == weights));
  user.succeeds(kTrain + "--steps 1 --out run");
  user.succeeds(kTrain + "--resume --steps 2 --out run");
  user.fails(kTrain + "--out new --data mistyped", "mistyped");
  CHECK(!exists(user.folder / "new"));
}

TEST_CASE("no output replaces an input, by any spelling") {
  const Shell user;
  user.succeeds("train swin-toy --steps 1 --crop 8 --batch 2 --out swin");
  write_npy(user.folder / "a.npy", rand({8, 8, 3}));
  fs::create_symlink("a.npy", user.folder / "soft.npy");
  fs::create_hard_link(user.folder / "a.npy", user.folder / "hard.npy");
  for (const std::string output :
       {"a.npy", "soft.npy", "hard.npy", "swin/../a.npy", "new/../a.npy"})
    user.fails("predict swin a.npy -o " + output, "would replace an input");
  fs::copy(user.folder / "swin/model.safetensors", user.folder / "weights.npy");
  user.fails("predict weights.npy a.png -o weights.npy", "would replace an input");
  fs::create_directory_symlink(".", user.folder / "here");
  user.fails("predict flownet-toy a.png b.png -o x.png --picture here/x.png", "both");
}

TEST_CASE("an output that cannot be written is refused before the inputs are read") {
  const Shell user;
  fs::create_directory(user.folder / "folder.flo");
  const std::string predict = "predict flownet-toy missing.png missing.png ";
  user.fails(predict + "-o x.tif", ".flo");
  user.fails(predict + "-o x.flo --picture x.tif", ".png");
  user.fails(predict + "-o folder.flo", "is a folder");
  user.fails(predict + "-o a.png/x.flo", "not a folder");
  user.fails("convert a.png x.ppm --picture x.tif", ".png");
  CHECK(!exists(user.folder / "x.ppm"));
}

TEST_CASE("pictures and a run's files keep what else has their names") {
  const Shell user;
  const std::string frame = read_file(user.folder / "a.png");
  write_flow(user.folder / "f.flo", zeros({2, 21, 30}));
  user.folder.file("frames/0.png", frame);
  user.folder.file("own.txt", "frames/0.png b.png f.flo");
  user.fails("eval flownet-toy own.txt --pictures frames/.", "would replace an input");
  user.folder.file("other.txt", "a.png b.png f.flo");
  for (int run = 0; run < 2; ++run) user.succeeds("eval flownet-toy other.txt --pictures frames");
  CHECK((read_file(user.folder / "frames/earlier/0.png") == frame));
  CHECK(!exists(user.folder / "frames/earlier-2"));

  user.folder.file("notes/metrics.csv", "mine");
  user.succeeds(kTrain + "--steps 1 --out notes");
  CHECK(read_file(user.folder / "notes/earlier/metrics.csv") == "mine");
  user.folder.file("metrics.csv", "a.png b.png f.flo");
  user.fails(kTrain + "--data metrics.csv --out .", "would replace an input");
}

TEST_CASE("damaged images are left out with a warning, the first of each class too") {
  const Shell user;
  write_classes(user, "data", {"a", "b"});
  for (const char* name : {"data/a/0.png", "data/b/0.png"})
    fs::resize_file(user.folder / name, 100);
  const Outcome run = user.run("train swin-toy --data data --steps 2 --batch 4 --out run");
  CHECK((run.status == 0 && has(run.err, "a/0.png: is cut short")));
  CHECK(exists(user.folder / "run/samples.png"));
}

TEST_CASE("names that are not UTF-8 survive") {
  const Shell user;
  write_classes(user, "donn\xE9s", {"caf\xE9", "caf\xE8", "th\xC3\xA9"});
  user.succeeds("train swin-toy --data donn* --steps 1 --batch 2 --out run");
  user.succeeds("train swin-toy --resume --steps 2 --out run");
  CHECK(has(user.succeeds("eval run donn*"), "caf\xE9/0.png"));
  CHECK(has(user.succeeds("eval run donn* --json"), "caf\xEF\xBF\xBD/0.png"));
  CHECK(load_model(user.folder / "run", {}).labels ==
        std::vector<std::string>{"caf\xE8", "caf\xE9", "th\xC3\xA9"});
}

TEST_CASE("a classifier is scored on the view that it was trained on") {
  const Shell user;
  write_classes(user, "data", {"a", "b"});
  user.succeeds("train swin-toy --data data --crop 16x64 --steps 1 --batch 2 --out run");
  CHECK(has(user.succeeds("train swin-toy --data data --init run --steps 1 --batch 2 --out tuned"),
            "x16x64"));
  user.folder.file("names.txt", "one\r\ntwo\r\n \r\n\r\n");
  user.succeeds("predict tuned data/a/0.png -o logits.npy --labels names.txt --device cpu");
  const Tensor whole = unsqueeze(read_image(user.folder / "data/a/0.png"), 0);
  CHECK(relative_error(unsqueeze(read_npy(user.folder / "logits.npy"), 0),
                       load_model(user.folder / "tuned", {}).model->predict(whole)) < 1e-5);
}

TEST_CASE("truth that a model cannot use is reported, with its share and the fix") {
  const Shell user;
  const auto with_truth = [&](const Tensor& row, const std::string& scale = "") {
    write_disparity(user.folder / "d.pfm", expand(row, {21, 30}));
    user.folder.file("list.txt", "a.png b.png d.pfm " + scale);
  };
  const std::string train =
      "train ganet-toy --data list.txt --steps 1 --max-disparity 16 --width 8 --batch 1";
  with_truth(full({1}, -6));
  user.fails(train, "100 % of the known truth is negative");
  user.fails("eval ganet-toy list.txt", "scale -1");
  user.succeeds("convert d.pfm e.png --scale -1");
  CHECK(all(equal(read_disparity(user.folder / "e.png"), 6)));
  with_truth(full({1}, -6), "-1");
  user.succeeds(train);
  with_truth(full({1}, 600));
  user.fails(train, "--max-disparity");
  CHECK(has(user.run("eval ganet-toy list.txt --max-disparity 16").err, "over the model's range"));
  with_truth(where(arange(30) < 15, full({1}, 600), 3));
  const Outcome partly = user.run(train);
  CHECK((partly.status == 0 && has(partly.err, "50 % of the known truth is over")));
  with_truth(full({1}, NAN));
  user.fails(train, "100 % of the truth is unknown");
}

TEST_CASE("advice on running out of memory fits the command") {
  const Shell user;
  user.fails("train swin-toy --batch 1000000 --crop 4096", "--batch");
  write_image(user.folder / "wide.png", zeros({1, 1024, 2048}));
  user.fails("predict ganet-toy wide.png wide.png --max-disparity 1000000 --device cpu",
             "scale the images down");
}

TEST_CASE("a container's limit on memory is an error, not a kill") {
  Shell user;
  // Mounts of its own, in which the files of both kinds of control group say 64 MB.
  user.folder.file("contained",
                   R"(mount -t tmpfs none /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory || exit 77
echo 64000000 | tee /sys/fs/cgroup/memory.max >/sys/fs/cgroup/memory/memory.limit_in_bytes
exec "$@")");
  user.launcher = "unshare --map-root-user --mount sh contained";
  if (user.run("info").status != 0) return skip("this user cannot make a mount namespace");
  user.succeeds("predict flownet-toy a.png b.png --output small.flo --device cpu");
  write_image(user.folder / "large.png", zeros({1, 1024, 1024}));
  user.fails("predict flownet-toy large.png large.png --output large.flo --device cpu",
             "out of memory");
}
