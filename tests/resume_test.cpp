// A run that is stopped in any way goes on to the bits of one that was not.
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>

#include <vistape/data/formats/json.h>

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

// Each sample has a truth of its own, so the scores and losses show which were used.
void write_numbered_list(const Shell& user, const std::vector<int>& numbers,
                         const std::string& folder = "") {
  std::string image = "P2 16 8 255", list;
  for (int i = 0; i < 128; ++i) image += text(" ", 7 * i * i % 251);
  user.folder.file("a.pgm", image);
  for (const int number : numbers) {
    std::string truth = "P2 16 8 255";
    for (int i = 0; i < 128; ++i) truth += text(" ", number % 12 + 1);
    user.folder.file(text(number, ".pgm"), truth);
    list += text(folder, "a.pgm a.pgm ", folder, number, ".pgm 2\n");
  }
  user.folder.file("list.txt", list);
}

std::vector<int> numbers_from(int first, int count, int step = 1) {
  std::vector<int> numbers(count);
  for (int i = 0; i < count; ++i) numbers[i] = first + i * step;
  return numbers;
}

std::set<std::string> held_out_in(const Shell& user, const std::string& run) {
  const TensorFile checkpoint = load_safetensors(user.folder / run / "checkpoint.safetensors");
  return detail::parse_json(run, checkpoint.metadata.at("training")).at("held_out");
}

const std::string kOnList =
    "train ganet-toy --data list.txt --width 4 --max-disparity 8 --batch 2 --device cpu ";
const std::string kResume = "train ganet-toy --resume --device cpu --out run ";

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

TEST_CASE("one of the first release on files goes on with the samples that it began with") {
  const Shell user;
  user.folder.file("run/checkpoint.safetensors",
                   read_file("tests/reference/checkpoint-format-1-files.safetensors"));
  write_numbered_list(user, numbers_from(0, 13));
  user.fails(kResume + "--data list.txt --steps 5", "has 13 samples and had 12");
  write_numbered_list(user, numbers_from(0, 12));
  user.fails(kResume + "--data list.txt --steps 5 --optimizer adamw", "state of muon");
  user.succeeds(kResume + "--data list.txt --steps 5");
  // As that release goes on from this file.
  const Values last = values_of(slice(
      load_safetensors(user.folder / "run/checkpoint.safetensors").tensors.at("training/history"),
      0, 4, 5));
  CHECK(last[4] == doctest::Approx(5.58936).epsilon(1e-3));
  CHECK(last[5] == doctest::Approx(2.10801).epsilon(1e-3));

  const std::set<std::string> held = held_out_in(user, "run");
  write_numbered_list(user, numbers_from(13, 14, -1));
  user.succeeds(kResume + "--steps 6");
  CHECK((held.size() == 3 && held_out_in(user, "run") == held));
}

TEST_CASE("a sample's name decides its side, and a run keeps its sides") {
  const Shell user;
  write_numbered_list(user, numbers_from(0, 60));
  user.succeeds(kOnList + "--steps 1 --out run");
  const std::set<std::string> held = held_out_in(user, "run");
  CHECK(held.size() == 3);
  write_numbered_list(user, numbers_from(59, 60, -1), ".\\");
  user.succeeds(kOnList + "--steps 1 --out reversed");
  CHECK(held_out_in(user, "reversed") == held);
  CHECK(are_equal(user, "run/model.safetensors", "reversed/model.safetensors"));
  for (const int count : {61, 200}) {
    write_numbered_list(user, numbers_from(count - 1, count, -1));
    CHECK(has(user.succeeds(text(kResume, "--steps ", count == 61 ? 2 : 3)),
              text(count - 3, " sample(s) for training")));
    CHECK(held_out_in(user, "run") == held);
  }
  user.fails(kResume + "--steps 4 --validation 4", "trained on all but 3");
  user.succeeds(kResume + "--steps 4 --validation 2");
  const std::set<std::string> fewer = held_out_in(user, "run");
  CHECK((fewer.size() == 2 && std::includes(held.begin(), held.end(), fewer.begin(), fewer.end())));
  write_numbered_list(user, numbers_from(1000, 5));
  user.fails(kResume + "--steps 5", "none of the samples that the run held out");
}

TEST_CASE("no optimiser takes another's state") {
  const Shell user;
  write_numbered_list(user, {0, 1});
  for (const auto& [began, other] : {std::pair("muon", "adamw"), {"adamw", "muon"}}) {
    user.succeeds(text(kOnList, "--steps 1 --out run --optimizer ", began));
    const std::string checkpoint = read_file(user.folder / "run/checkpoint.safetensors");
    user.fails(text(kResume, "--steps 3 --optimizer ", other), "--init");
    CHECK((read_file(user.folder / "run/checkpoint.safetensors") == checkpoint));
  }
  const Linear net(Device::cpu(), 16, 16);
  TensorFile saved;
  TrainJob job = {.loss = [&] { return sum(net.weight); },
                  .save = [&](const TensorFile& file) { saved = file; }};
  train(net, job, {.steps = 1, .muon = true});
  job.resume = saved;
  CHECK_ERROR(train(net, job, {.steps = 2}), "muon, not adamw");
  AdamW own(net.parameters());
  job.optimizer = &own;
  CHECK_ERROR(train(net, job, {.steps = 2}), "muon, not adamw");
}

TEST_CASE("resuming loses nothing to a damaged best, less validation or other data") {
  const Shell user;
  write_numbered_list(user, numbers_from(0, 6));
  user.succeeds(kOnList + "--steps 1 --out run");
  const std::vector<std::string> rows = read_lines(user.folder / "run/metrics.csv");
  const std::string whole = read_file(user.folder / "run/best.safetensors");
  int steps = 1;
  for (const std::string& damaged :
       {whole.substr(0, 999), std::string(), read_file("tests/reference/everyday.safetensors")}) {
    user.folder.file("run/best.safetensors", damaged);
    user.succeeds(text(kResume, "--steps ", ++steps));
    CHECK(load_model(user.folder / "run/best.safetensors", {}).model->info().name == "ganet-toy");
  }
  CHECK((read_file(user.folder / "run/earlier/best.safetensors") == whole.substr(0, 999)));
  for (const std::string flags : {"--validation 0", "", "--data synthetic", "--data list.txt"}) {
    user.succeeds(text(kResume, flags, " --steps ", ++steps));
    const std::vector<std::string> now = read_lines(user.folder / "run/metrics.csv");
    CHECK((std::ssize(now) == steps + 1 && now[0] == rows[0] && now[1] == rows[1]));
  }
}

TEST_CASE("the best weights are written again if they are deleted during the run") {
  const Shell user;
  write_numbered_list(user, numbers_from(0, 6));
  // At this rate, nothing beats the starting weights.
  const int process = user.start(
      "train ganet-toy --init ganet-toy --data list.txt --max-disparity 8 --batch 1 --freeze-norm "
      "--lr 1e-12 --steps 200 --out run");
  while (!exists(user.folder / "run/samples.png")) usleep(500);
  std::filesystem::remove(user.folder / "run/best.safetensors");
  kill(process, SIGTERM);
  CHECK(user.finish(process).status == 130);
  CHECK(exists(user.folder / "run/best.safetensors"));
}

TEST_CASE("repeated signals leave a checkpoint, and only a later Ctrl-C ends the run at once") {
  const Shell user;
  std::filesystem::create_directory(user.folder / "run");
  // Nobody reads this pipe, so the run is still writing when each signal comes.
  REQUIRE(mkfifo((user.folder / "run/loss.svg").c_str(), 0600) == 0);
  const int process =
      user.start("train flownet-toy --crop 16 --batch 1 --width 8 --steps 100 --out run");
  while (!exists(user.folder / "run/checkpoint.safetensors")) usleep(500);
  for (const int signal : {SIGHUP, SIGHUP, SIGTERM, SIGTERM, SIGINT, SIGINT, SIGUSR1, SIGUSR1}) {
    kill(process, signal);
    usleep(5'000);
  }
  usleep(1'100'000);
  for (const int signal : {SIGHUP, SIGTERM}) kill(process, signal);
  usleep(50'000);
  CHECK(waitpid(process, nullptr, WNOHANG) == 0);
  // A busy machine may have delivered the first one late.
  siginfo_t ended = {};
  for (int tries = 0; ended.si_pid == 0; ++tries) {
    kill(process, tries < 500 ? SIGINT : SIGKILL);
    usleep(20'000);
    waitid(P_PID, process, &ended, WEXITED | WNOHANG | WNOWAIT);
  }
  CHECK(ended.si_status == SIGINT);
  CHECK(user.finish(process).status == -1);
  CHECK(load_safetensors(user.folder / "run/checkpoint.safetensors")
            .tensors.contains("training/step"));
}
