// `vistape train` under Open MPI's launcher.
#include <csignal>

#include "shell.h"

TEST_SUITE_BEGIN("mpirun");

namespace {

bool has_open_mpi() {
  static const bool found = has(Shell().run("info").out, "Open MPI");
  if (!found) skip("this build has no Open MPI");
  return found;
}

struct Cluster : Shell {
  Cluster() {
    prologue =
        "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 NCCL_SOCKET_IFNAME=lo;";
    std::string list;
    for (int i = 0; i < 9; ++i) {
      // Some samples have no known pixel.
      write_flow(folder / text(i, ".flo"),
                 where(rand({1, 21, 30}) < 0.1 * i - 0.2, rand({2, 21, 30}) * 4, NAN));
      list += text("a.png b.png ", i, ".flo\n");
    }
    folder.file("list.txt", list);
  }

  /// `before` is a shell command and `flags` are added; both can use $RANK.
  Cluster& with(int count, const std::string& before = "export NCCL_HOSTID=$RANK",
                const std::string& flags = "") {
    launcher = count == 0 ? ""
                          : text("timeout 300 mpirun --oversubscribe --bind-to none -n ", count,
                                 " sh -c 'RANK=$OMPI_COMM_WORLD_RANK; echo $$ >pid$RANK; ", before,
                                 R"(; exec "$0" "$@" )", flags, "'");
    return *this;
  }

  Outcome signal_second(const std::string& arguments, int signal, const std::string& run) {
    const int job = start(arguments);
    for (int tries = 0; tries < 100000 && !exists(folder / run / "checkpoint.safetensors"); ++tries)
      usleep(1000);
    kill(std::stoi(read_file(folder / "pid1")), signal);
    return finish(job);
  }

  void check_same_weights(const std::string& run) const {
    const TensorFile actual = load_safetensors(folder / run / "model.safetensors");
    for (const auto& expected : load_safetensors(folder / "one/model.safetensors").tensors) {
      const double error = max(abs(actual.tensors.at(expected.first) - expected.second)).item();
      CHECK_MESSAGE(error < 1e-9, run, ": ", expected.first);
    }
  }
};

const std::string kStereo =
    "train ganet-toy --crop 16x24 --max-disparity 8 --width 8 --batch 6 --precision f64 ";
const std::string kFlow =
    "train flownet-toy --crop 16x16 --width 8 --batch 6 --precision f64 --data list.txt ";

void check_ends_with(const Outcome& outcome, std::string_view cause) {
  constexpr int kTimedOut = 124;
  CHECK_MESSAGE((outcome.status > 0 && outcome.status != kTimedOut && has(outcome.err, cause)),
                outcome.err);
}

void check_stops_and_resumes(const std::string& flags, int later_count) {
  Cluster user;
  const std::string train = kStereo + "--steps 30 --lr 1e-4 " + flags;
  user.succeeds(train + " --out one");
  const Outcome stopped = user.with(2).signal_second(train + " --out broken", SIGTERM, "broken");
  CHECK_MESSAGE((stopped.status == 130 && has(stopped.out, "stopped after step")), stopped.err);
  user.with(later_count).succeeds("train ganet-toy --resume --out broken " + flags);
  user.check_same_weights("broken");
}

}  // namespace

TEST_CASE(
    "2 and 3 processes give the weights of one, with batch norm and with sparse truth from files") {
  if (!has_open_mpi()) return;
  for (const std::string& train : {kStereo, kFlow + "--accumulate 2 "}) {
    Cluster user;
    user.succeeds(train + "--device cpu --steps 4 --out one");
    for (const int count : {2, 3}) {
      const std::string said =
          user.with(count).succeeds(text(train, "--device cpu --steps 4 --out by", count));
      CHECK(said.find("trained for") == said.rfind("trained for"));
      user.check_same_weights(text("by", count));
    }
  }
}

TEST_CASE("a signal to one process stops all at one step, and another number of them resumes") {
  if (has_open_mpi()) check_stops_and_resumes("--device cpu", 3);
}

TEST_CASE("a run by the clock ends in all processes, and the default batch suits their number") {
  if (!has_open_mpi()) return;
  CHECK(has(Cluster().with(3).succeeds(
                "train flownet-toy --device cpu --crop 16 --width 8 --minutes 0.01"),
            "batches of 6x16x16 over 3"));
}

TEST_CASE("a killed process ends the job, and the checkpoint is whole") {
  if (!has_open_mpi()) return;
  Cluster user;
  check_ends_with(
      user.with(2).signal_second(kStereo + "--device cpu --steps 200 --out run", SIGKILL, "run"),
      "signal 9");
  CHECK(load_safetensors(user.folder / "run/checkpoint.safetensors")
            .tensors.at("training/step")
            .item() < 200);
  user.with(0).succeeds("eval run synthetic --device cpu");
}

TEST_CASE("a fault in any process ends the job with its cause") {
  if (!has_open_mpi()) return;
  Cluster user;
  const std::string train = kFlow + "--device cpu --steps 20 ";
  check_ends_with(user.with(2).run(train + "--lr 1e12 --weight-decay 1000"),
                  "try a lower learning rate");
  check_ends_with(user.with(4).run(train), "6 samples cannot be shared equally among 4");
  check_ends_with(user.with(2, ":", "--seed $RANK").run(train), "the same flags");

  // The second process works in a folder whose files differ.
  std::filesystem::create_directory(user.folder / "other");
  for (const std::string& file : {"a.png", "b.png", "0.flo"})
    user.folder.file("other/" + file, read_file(user.folder / file));
  user.with(2, "[ $RANK = 0 ] || cd other");
  check_ends_with(user.run(train), "list.txt");
  user.folder.file("other/list.txt", "a.png b.png 0.flo\n");
  check_ends_with(user.run(train), "the same data");
  user.folder.file("other/list.txt", read_file(user.folder / "list.txt"));
  for (int i = 0; i < 9; ++i) user.folder.file(text("other/", i, ".flo"), "rubbish");
  check_ends_with(user.run(train), ".flo");
}

TEST_CASE("processes that cannot reach each other refuse to train alone") {
  Shell user;
  user.prologue = "export SLURM_STEP_NUM_TASKS=4;";
  user.fails("train flownet-toy --steps 1", "would each train alone");
}

TEST_CASE("two processes on a GPU give the weights of one, captured and not") {
  if (gpus().empty() || !has_open_mpi()) return;
  Cluster user;
  const std::string train = kStereo + "--device cuda --steps 6 ";
  user.succeeds(train + "--out one");
  for (const std::string flag : {"", " --no-capture"}) {
    user.with(2).succeeds(text(train, "--out two", flag));
    user.check_same_weights("two");
  }
}

TEST_CASE("a run on two GPU processes resumes on one") {
  if (!gpus().empty() && has_open_mpi()) check_stops_and_resumes("--device cuda", 1);
}

TEST_CASE("more processes than GPUs are refused") {
  if (gpus().empty() || !has_open_mpi()) return;
  check_ends_with(Cluster().with(cuda_device_count() + 1, ":").run("train flownet-toy --steps 1"),
                  "would share a GPU");
}
