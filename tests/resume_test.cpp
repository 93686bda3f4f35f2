// A run that is stopped in any way goes on to the bits of one that was not.
#include <sys/stat.h>

#include <csignal>

#include "shell.h"

TEST_SUITE_BEGIN("resume");

namespace {

bool are_equal(const Shell& user, const std::string& a, const std::string& b) {
  return read_file(user.folder / a) == read_file(user.folder / b);
}

void check_resumes(const Shell& user, const std::string& model, const std::string& flags,
                   int signal) {
  INFO(model, " ", flags);
  const std::string train =
      "train " + model + " --device cpu --steps 60 --batch 2 --seed 3 " + flags;
  user.succeeds(train + " --out whole");
  const Outcome stopped =
      signal == SIGKILL
          ? user.interrupt(train + " --out broken", signal, "broken/checkpoint.safetensors")
          : user.interrupt(train + " --out broken", signal, "out", "step 6 ");
  CHECK(stopped.status == (signal == SIGKILL ? -1 : 130));
  CHECK(has(stopped.out, "--resume") == (signal != SIGKILL));
  CHECK(load_safetensors(user.folder / "broken/checkpoint.safetensors")
            .tensors.at("training/step")
            .item() < 60);
  user.succeeds("train " + model + " --device cpu --resume --out broken");
  CHECK(are_equal(user, "broken/model.safetensors", "whole/model.safetensors"));
  const std::string figures = read_file(user.folder / "broken/metrics.csv");
  CHECK((has(figures, "\n6,") && has(figures, "\n60,")));
}

std::string training_on_files(const Shell& user, Device device) {
  std::string list;
  for (int i = 0; i < 7; ++i) {
    write_disparity(user.folder / text(i, ".pfm"), rand({21, 30}) * 8);
    list += text("a.png b.png ", i, ".pfm\n");
  }
  user.folder.file("list.txt", list);
  return text(
      "train ganet-toy --data list.txt --crop 16x24 --max-disparity 8 --width 8 "
      "--batch 2 --steps 60 --deterministic --device ",
      device);
}

}  // namespace

TEST_CASE("after being killed, on synthetic scenes") {
  check_resumes(Shell(), "flownet-toy", "--crop 32x32 --width 8 --optimizer muon", SIGKILL);
}

TEST_CASE("after Ctrl-C, with batch norm and stochastic depth") {
  check_resumes(Shell(), "swin-toy", "--crop 16 --stochastic-depth 0.3", SIGINT);
}

TEST_CASE("after being killed on files, also in the middle of a write, with the cache on or off") {
  for (const Device device : devices()) {
    Shell user;
    const std::string train = training_on_files(user, device);
    user.succeeds(train + " --out whole");
    for (const std::string gb : {"0", "1"}) {
      const std::string out = " --out " + gb;
      const std::string resume = text("train ganet-toy --resume --device ", device, out);
      user.interrupt(text(train, out, " --cache-gb ", gb), SIGKILL, gb + "/checkpoint.safetensors");
      const std::string checkpoint = read_file(user.folder / gb / "checkpoint.safetensors");
      // The system kills a program whose file outgrows this.
      user.prologue = "ulimit -c 0; ulimit -f 32;";
      CHECK(user.run(resume).status == -1);
      user.prologue += "trap '' XFSZ;";
      user.fails(resume, "safetensors: cannot be written: File too large");
      user.prologue = "";
      CHECK((read_file(user.folder / gb / "checkpoint.safetensors") == checkpoint));
      user.succeeds(resume);
      for (const std::string file : {"/model.safetensors", "/best.safetensors"})
        CHECK(are_equal(user, gb + file, "whole" + file));
      for (const auto& entry : std::filesystem::directory_iterator(user.folder / gb))
        CHECK(entry.path().extension() != ".partial");
    }
  }
}

TEST_CASE("training goes on while a write is stuck") {
  const Shell user;
  std::filesystem::create_directory(user.folder / "run");
  // Opening a pipe that nobody reads never ends.
  REQUIRE(mkfifo((user.folder / "run/loss.svg").c_str(), 0600) == 0);
  const Outcome stuck =
      user.interrupt(training_on_files(user, {}) + " --out run", SIGKILL, "out", "step 60 ");
  CHECK((has(stuck.out, "step 60 ") && !has(stuck.out, "wrote")));
}

TEST_CASE(
    "a finished run can be extended, its checkpoint opens as weights, and no run is overwritten") {
  const Shell user;
  const std::string train = "train flownet-toy --crop 16 --batch 2 --width 8 --out run ";
  user.fails(train + "--resume", "there is no run/checkpoint.safetensors");
  user.succeeds(train + "--steps 2");
  CHECK(has(user.succeeds(train + "--resume"), "already finished"));
  CHECK(has(user.succeeds(train + "--resume --steps 4"), "trained for 4 steps"));
  user.succeeds("predict run/checkpoint.safetensors a.png b.png");
  user.fails("train swin-toy --resume --out run", "holds weights of flownet-toy");

  const std::string weights = read_file(user.folder / "run/model.safetensors");
  user.succeeds(train + "--steps 1");
  CHECK((read_file(user.folder / "run/earlier/model.safetensors") == weights));
  user.folder.file("run/checkpoint.safetensors", weights);
  user.fails(train + "--resume", "--init");
}

TEST_CASE("a closed terminal leaves a checkpoint, and a timed run stays finished") {
  const Shell user;
  const std::string train = "train flownet-toy --crop 16 --batch 2 --width 8 ";
  CHECK(user.interrupt(train + "--steps 400 --out a", SIGHUP, "a/checkpoint.safetensors").status ==
        130);
  user.succeeds(train + "--minutes 0.01 --out b");
  CHECK(has(user.succeeds(train + "--resume --out b"), "already finished"));
}

TEST_CASE("a checkpoint in format 1 opens whole and resumes") {
  const Shell user;
  user.folder.file("run/checkpoint.safetensors",
                   read_file("tests/reference/checkpoint-format-1.safetensors"));
  CHECK(has(user.succeeds("train ganet-toy --resume --out run --steps 3"), "trained for 3 steps"));
  CHECK(has(read_file(user.folder / "run/metrics.csv"), "\n1,"));
}
