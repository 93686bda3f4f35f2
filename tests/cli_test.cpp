// The program, run as a user would.
#include <sys/wait.h>

#include <vistape/data/json.h>

#include "support.h"

TEST_SUITE_BEGIN("cli");

namespace {

struct Outcome {
  int status;
  std::string out, err;
};

bool has(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

class Shell {
 public:
  Outcome run(const std::string& arguments) const {
    const Path program = std::filesystem::read_symlink("/proc/self/exe").parent_path() / "vistape";
    const int status = std::system(
        detail::text("cd ", folder / ".", " && ", program, " ", arguments, " >out 2>err").c_str());
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(folder / "out"),
            read_file(folder / "err")};
  }

  std::string succeeds(const std::string& arguments) const {
    const Outcome outcome = run(arguments);
    CHECK_MESSAGE(outcome.status == 0, arguments, ": ", outcome.err);
    return outcome.out;
  }

  void fails(const std::string& arguments, std::string_view cause) const {
    const Outcome outcome = run(arguments);
    CHECK_MESSAGE((outcome.status > 0 && has(outcome.err, cause)), arguments, ": ", outcome.err);
  }

  Shell() {
    for (const char* name : {"a \"1\".png", "a.png", "b.png"})
      write_image(folder / name, rand({3, 21, 30}));
  }

  Scratch folder;
};

}  // namespace

TEST_CASE("help, info and devices") {
  const Shell user;
  for (const std::string command : {"", "train", "predict", "eval", "verify", "info"}) {
    CHECK(has(user.succeeds(command + " --help"), "Example: vistape"));
  }
  CHECK(has(user.succeeds("info"), "libraries:"));
  user.fails("", "train");
  user.fails("train resnet", "flownet-toy");
  user.fails("train flownet-toy --crop 5y5", "HEIGHTxWIDTH");
  user.fails("train flownet-toy --max-disparity 8", "no option max_disparity");
  user.fails("train flownet-toy --precision half", "bf16");
  user.fails("train swin-toy --out a.png/run", "cannot be written");
  if (cuda_device_count() > 0) return;
  user.fails("train flownet-toy --device cuda", "CUDA was asked for");
  CHECK(has(user.run("train resnet").err, "using the CPU"));
}

TEST_CASE("flow: train, predict and eval") {
  const Shell user;
  const std::string train = "train flownet-toy --steps 2 --crop 16x20 --width 8 --device cpu";
  CHECK(has(user.succeeds(train), "samples/s"));
  user.succeeds(train);
  CHECK(read_file(user.folder / "runs/flownet-toy/model.safetensors") ==
        read_file(user.folder / "runs/flownet-toy-2/model.safetensors"));
  CHECK(read_lines(user.folder / "runs/flownet-toy/metrics.csv")[0] ==
        "step,seconds,lr,loss,val_epe,val_fl_all");
  CHECK(has(read_file(user.folder / "runs/flownet-toy/loss.svg"), "polyline"));
  CHECK(read_image(user.folder / "runs/flownet-toy/samples.png").size(2) > 80);

  const std::string weights = " runs/flownet-toy/model.safetensors ";
  user.succeeds("predict" + weights + "'a \"1\".png' b.png -o f.flo --picture f.png");
  CHECK(read_image(user.folder / "f.png").shape() == Shape{3, 21, 30});
  write_flow(user.folder / "off.flo",
             read_flow(user.folder / "f.flo") + from_values({3, 4}, {2, 1, 1}));
  user.folder.file("list.txt", "'a \"1\".png' b.png f.flo\n'a \"1\".png' b.png off.flo\n");
  const detail::Json scores =
      detail::parse_json("eval", user.succeeds("eval" + weights + "list.txt --json"));
  CHECK(scores["samples"][0]["name"].get<std::string>() == "a \"1\".png");
  CHECK(scores["mean"]["epe"].get<double>() == doctest::Approx(2.5).epsilon(1e-3));
  CHECK(scores["mean"]["fl_all"].get<double>() == 50);
  CHECK(has(user.succeeds("eval" + weights + "list.txt"), "50.00  mean"));

  write_image(user.folder / "wide.png", rand({3, 21, 31}));
  user.fails("predict" + weights + "a.png wide.png", "30x21 and wide.png is 31x21");
  user.fails("predict" + weights + "a.png", "takes 2");
  user.fails("predict" + weights + "a.png b.png --picture b.png", "would replace an input");
  user.fails("predict a.png a.png b.png", "not a safetensors file");
  user.fails("train swin-toy --init" + weights, "holds weights of flownet-toy");
  user.fails(
      "train flownet-toy --steps 5 --crop 16 --lr 1e9 --out runs/flownet-toy --init" + weights,
      "at step 1");
  CHECK(read_file(user.folder / "runs/flownet-toy/model.safetensors") ==
        read_file(user.folder / "runs/flownet-toy-2/model.safetensors"));
}

TEST_CASE("stereo and classes: train and predict") {
  const Shell user;
  user.succeeds("train ganet-toy --steps 1 --crop 8x24 --max-disparity 8 --out stereo");
  user.succeeds("predict stereo/model.safetensors a.png b.png --max-disparity 50 -o d.pfm");
  CHECK(max(read_disparity(user.folder / "d.pfm")).item() > 8);
  user.folder.file("list.txt", "a.png b.png d.pfm");
  CHECK(has(user.succeeds("eval stereo/model.safetensors list.txt --json"), "\"d1\""));

  user.succeeds("train swin-toy --steps 1 --crop 8 --out classes");
  const std::string top = user.succeeds("predict classes/model.safetensors a.png");
  CHECK((has(top, "ring") || has(top, "disc")));
  user.folder.file("names.txt", "one\r\ntwo\r\n");
  user.fails("predict classes/model.safetensors a.png --labels names.txt",
             "2 labels for 6 classes");
}

TEST_CASE("verify passes a true case and fails a changed one") {
  const Shell user;
  TensorFile file = load_safetensors("tests/cases/ops/warp.zeros.safetensors");
  save_safetensors(user.folder / "true.safetensors", file);
  CHECK(has(user.succeeds("verify true.safetensors"), "2 passed, 0 failed"));
  file.tensors["grad.flow"] = file.tensors["grad.flow"] * 1.001;
  save_safetensors(user.folder / "changed.safetensors", file);
  user.fails("verify .", "past its tolerance");
}
