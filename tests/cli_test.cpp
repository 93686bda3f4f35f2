// The program, run as a user would.
#include <vistape/data/formats/json.h>

#include "shell.h"

TEST_SUITE_BEGIN("cli");

TEST_CASE("help, info and devices") {
  Shell user;
  for (const std::string command : {"", "train", "predict", "eval", "convert", "verify", "info"}) {
    CHECK(has(user.succeeds(command + " --help"), "Example: vistape"));
  }
  CHECK(has(user.succeeds("info"), "libraries:"));
  user.fails("", "train");
  user.fails("train resnet", "flownet-toy");
  user.fails("train flownet-toy --crop 5y5", "HEIGHTxWIDTH");
  user.fails("train flownet-toy --max-disparity 8", "no option max_disparity");
  user.fails("train flownet-toy --precision half", "bf16");
  user.fails("train swin-toy --out a.png/run", "cannot be written");
  user.prologue = "export CUDA_VISIBLE_DEVICES=;";
  user.fails("train flownet-toy --device cuda", "CUDA was asked for");
  CHECK(has(user.run("train flownet-toy --crop 0").err, "using the CPU"));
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

  user.succeeds("train swin-toy --steps 1 --crop 8 --batch 4 --out classes");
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

TEST_CASE("the pretrained models are found by name, and beat a blind guess") {
  const Shell user;
  for (const std::string model : {"flownet-toy", "ganet-toy"}) {
    CHECK(has(user.succeeds("info"), model));
    CHECK(std::filesystem::file_size("models/pretrained/" + model + ".safetensors") <= 3'000'000);
    const Task task = task_of(model);
    const Batch scene = synthetic_batch(task, Generator(7, {}), {1, 96, 128, 24});
    write_image(user.folder / "first.png", squeeze(scene.first, 0));
    write_image(user.folder / "second.png", squeeze(scene.second, 0));
    user.succeeds("predict " + model + " first.png second.png -o result.npy --picture result.png");
    const Tensor result = task == Task::flow ? read_flow(user.folder / "result.npy")
                                             : read_disparity(user.folder / "result.npy");
    CHECK(score_samples(task, unsqueeze(result, 0), scene.truth)[0][0].second <
          0.4 * blind_guess_scores(task, {scene})[0].second);
  }
  user.fails("predict flownet-c a.png b.png", "no pretrained weights");
}

TEST_CASE("convert keeps values and what is unknown, and says when it cannot") {
  const Shell user;
  const Tensor flow = from_values({1.5, NAN, 600, -600, -2.25, NAN, 0, 0}, {2, 1, 4});
  write_flow(user.folder / "a.flo", flow);
  user.succeeds("convert a.flo a.npy --picture wheel.png");
  CHECK(read_npy(user.folder / "a.npy").shape() == Shape{1, 4, 2});
  user.succeeds("convert a.npy a.pfm");
  CHECK(has(user.run("convert a.pfm kitti.png").err, "2 value(s) do not fit"));
  user.succeeds("convert kitti.png levels.npy --kind image");
  CHECK(values_of(round(slice(read_npy(user.folder / "levels.npy"), 2, 0, 1) * 65535)) ==
        Values{32864, 0, 0, 0});
  user.succeeds("convert kitti.png b.flo");
  CHECK(known(read_flow(user.folder / "b.flo")) == Values{1.5, -1, -1, -1, -2.25, -1, -1, -1});

  user.folder.file("d.pgm", "P2 2 1 255 0 6");
  user.fails("convert d.pgm d.pfm --kind disparity", "--scale");
  user.fails("convert d.pgm d.pfm", "--kind");
  user.fails("convert a.flo x.png --picture x.png", "both the result and its picture");
  user.succeeds("convert d.pgm d.png --scale 4");
  user.succeeds("convert d.png d.npy --kind disparity");
  CHECK(known(read_npy(user.folder / "d.npy")) == Values{-1, 1.5});
  user.succeeds("convert d.npy e.pgm --scale 10");
  CHECK(known(read_disparity(user.folder / "e.pgm", 1)) == Values{-1, 15});

  write_npy(user.folder / "bright.npy", from_values({0.5, 1.5}, {1, 2}));
  CHECK(has(user.run("convert bright.npy white.png --kind image").err, "were clamped"));
  write_npy(user.folder / "bright.npy", from_values({0, 255}, {1, 2}));
  user.fails("convert bright.npy white.png --kind image", "floats from 0 to 1");
  user.succeeds("convert a.png a.ppm");
  CHECK(values_of(read_image(user.folder / "a.ppm")) ==
        values_of(read_image(user.folder / "a.png")));
  user.fails("convert a.png a.png", "would replace an input");
  user.fails("convert a.png a.tiff", ".png, .jpg");
  user.fails("convert a.flo a.png --kind image", "holds flow");
}

TEST_CASE("a classifier trains on folders, is fine-tuned to other classes, and is scored by name") {
  const Shell user;
  for (int i = 0; i < 8; ++i) {
    write_image(user.folder / text("pets/train/dark \"cat\"/", i, ".PNG"),
                rand({3, 9 + i, 12}) * 0.2);
    write_image(user.folder / text("pets/train/light/", i, ".jpg"),
                rand({3, 12, 9 + i}) * 0.2 + 0.8);
  }
  write_image(user.folder / "pets/val/light/0.png", full({3, 30, 20}, 0.9));
  user.succeeds("train swin-toy --steps 1 --crop 8 --batch 4 --width 32 --out shapes");
  user.fails("eval shapes pets", "not trained on the class");
  CHECK(has(user.succeeds("train swin-toy --steps 40 --crop 8 --batch 8 --lr 2e-3 --data pets "
                          "--init shapes --out run"),
            "head starts afresh"));
  CHECK(has(user.succeeds("eval run pets"), "100.00  val/light/0.png"));
  CHECK(has(user.succeeds("predict run pets/val/light/0.png -o logits.npy"), "dark \"cat\""));
  CHECK(read_npy(user.folder / "logits.npy").shape() == Shape{2});
  user.fails("train flownet-toy --data pets", "flow_occ/*_10.png");
  CHECK(has(user.succeeds("train swin-toy --crop 8 --batch 4 --profile"), "window_attention"));
}

TEST_CASE("eval pools KITTI's pixels beside the mean of its pairs") {
  const Shell user;
  user.succeeds("predict flownet-toy a.png b.png -o f.flo");
  const Tensor flow = read_flow(user.folder / "f.flo");
  for (const std::string pair : {"0", "1"}) {
    user.folder.file(text("k/image_2/", pair, "_10.png"), read_file(user.folder / "a.png"));
    user.folder.file(text("k/image_2/", pair, "_11.png"), read_file(user.folder / "b.png"));
  }
  write_flow(user.folder / "k/flow_occ/0_10.png", flow);
  write_flow(user.folder / "k/flow_occ/1_10.png", where(arange(30) < 10, flow + 100, NAN));
  const detail::Json scores =
      detail::parse_json("eval", user.succeeds("eval flownet-toy k --json --pictures drawn"));
  CHECK(scores["mean"]["fl_all"].get<double>() == 50);
  CHECK(scores["benchmarks"]["KITTI 2015, all pixels pooled"]["fl_all"].get<double>() == 25);
  CHECK(exists(user.folder / "drawn/1.png"));
}

TEST_CASE("eval follows the protocols of KITTI 2012 and Scene Flow") {
  const Shell user;
  const auto put = [&](const char* first, const char* second) {
    user.folder.file(first, read_file(user.folder / "a.png"));
    user.folder.file(second, read_file(user.folder / "b.png"));
  };
  user.succeeds("predict flownet-toy a.png b.png -o f.flo");
  const Tensor flow = read_flow(user.folder / "f.flo");
  put("k/image_0/0_10.png", "k/image_0/0_11.png");
  put("k/image_0/1_10.png", "k/image_0/1_11.png");
  write_flow(user.folder / "k/flow_occ/0_10.png", flow + 2);
  write_flow(user.folder / "k/flow_occ/1_10.png", where(arange(30) < 10, flow + 2.2, NAN));
  const auto rows = [&](const std::string& arguments) {
    return detail::parse_json("eval", user.succeeds("eval --json " + arguments))["benchmarks"];
  };
  CHECK(rows("flownet-toy k")["KITTI 2012, mean over images"]["bad3"].get<double>() == 50);
  CHECK(has(user.succeeds("eval flownet-toy k"), "mean over images; bad3 50.00"));

  put("s/frames_finalpass/a/left/1.png", "s/frames_finalpass/a/right/1.png");
  user.succeeds("predict ganet-toy a.png b.png -o d.pfm");
  write_disparity(user.folder / "s/disparity/a/left/1.pfm",
                  where(arange(30) < 10, read_disparity(user.folder / "d.pfm"), 300));
  CHECK(rows("ganet-toy s")["Scene Flow final, disparities under 192"]["epe"].get<double>() < 1e-2);
}

TEST_CASE("a GPU that the build has no code for is passed over, with the reason") {
  for ([[maybe_unused]] const Device gpu : gpus()) {
    Shell user;
    user.prologue = "export CUDA_FORCE_PTX_JIT=1 CUDA_DISABLE_PTX_JIT=1;";
    const Outcome run = user.run("predict flownet-toy a.png b.png");
    CHECK_MESSAGE((run.status == 0 && has(run.err, "using the CPU, as")), run.err);
  }
}
