#include <set>

#include "support.h"

TEST_SUITE_BEGIN("datasets");

namespace {

// An image of one grey level for each of `first` and `second`, and truth of 2 pixels.
void write_pair(const Scratch& root, Task task, const std::string& first, const std::string& second,
                const std::string& truth, int64_t width = 6, double scale = 256) {
  write_image(root / first, full({3, 4, width}, 0.2));
  write_image(root / second, full({3, 4, width}, 0.6));
  task == Task::flow ? write_flow(root / truth, full({2, 4, width}, 2))
                     : write_disparity(root / truth, full({4, width}, 2), scale);
}

std::set<std::string> names_in(const Dataset& dataset) {
  std::set<std::string> names;
  for (const Sample& sample : dataset.samples) names.insert(sample.name);
  return names;
}

// Each image is as bright as its label says.
Dataset numbered_images(const Scratch& root, int64_t count) {
  const Tensor labels = arange(count, {.dtype = DType::u8});
  write_idx(root / "raw/train-images-idx3-ubyte.gz",
            expand(reshape(labels, {count, 1, 1}), {count, 5, 5}));
  write_idx(root / "raw/train-labels.idx1-ubyte", labels);
  return open_dataset(root / "", Task::classes);
}

// A smooth picture, and a copy that is moved by an affine field, known at a tenth of the pixels.
Batch moving_picture(Task task, Device device) {
  const Tensor x = expand(arange(120, {device}), {1, 1, 90, 120});
  const Tensor y = expand(reshape(arange(90, {device}), {90, 1}), x.shape());
  const auto picture = [](const Tensor& at_x, const Tensor& at_y) {
    return 0.5 + 0.4 * concat({sin(at_x / 9), cos(at_y / 7), sin((at_x + at_y) / 11)}, 1);
  };
  const Tensor u = -3 - 0.02 * x - 0.01 * y;
  const Tensor v = (task == Task::flow ? 1 : 0) * (2 + 0.03 * x);
  const Tensor is_known = rand(x.shape(), {device}) < 0.1;
  const Tensor truth = task == Task::flow ? where(is_known, concat({u, v}, 1), NAN)
                                          : squeeze(where(is_known, -u, NAN), 1);
  return {picture(x + u, y + v), picture(x, y), truth};
}

}  // namespace

TEST_CASE("each published layout is recognised, from above and from inside") {
  struct Case {
    Task task;
    std::string layout, first, second, truth;
    int64_t width = 6;
    double scale = 256;
  };
  const std::vector<Case> cases = {
      {Task::flow, "FlyingChairs", "data/00001_img1.ppm", "data/00001_img2.ppm",
       "data/00001_flow.flo"},
      {Task::flow, "Sintel final", "training/final/a_1/frame_0009.png",
       "training/final/a_1/frame_0010.png", "training/flow/a_1/frame_0009.flo"},
      {Task::flow, "KITTI 2015", "training/image_2/000007_10.png", "training/image_2/000007_11.png",
       "training/flow_occ/000007_10.png"},
      {Task::flow, "KITTI 2012", "training/image_0/000007_10.png", "training/image_0/000007_11.png",
       "training/flow_occ/000007_10.png"},
      {Task::flow, "Middlebury", "other-data/Venus/frame10.png", "other-data/Venus/frame11.png",
       "other-gt-flow/Venus/flow10.flo"},
      {Task::flow, "Scene Flow clean", "frames_cleanpass/TRAIN/A/0000/left/0006.png",
       "frames_cleanpass/TRAIN/A/0000/left/0007.png",
       "optical_flow/TRAIN/A/0000/into_future/left/OpticalFlowIntoFuture_0006_L.pfm"},
      {Task::stereo, "KITTI 2015", "training/image_2/000007_10.png",
       "training/image_3/000007_10.png", "training/disp_occ_0/000007_10.png"},
      {Task::stereo, "KITTI 2012", "training/colored_0/000007_10.png",
       "training/colored_1/000007_10.png", "training/disp_occ/000007_10.png"},
      {Task::stereo, "Middlebury", "trainingQ/ArtL/im0.png", "trainingQ/ArtL/im1.png",
       "trainingQ/ArtL/disp0GT.pfm"},
      {Task::stereo, "Middlebury", "cones/im2.png", "cones/im6.png", "cones/disp2.png", 450, 4},
      {Task::stereo, "Middlebury", "Art/view1.png", "Art/view5.png", "Art/disp1.png", 463, 3},
      {Task::stereo, "Scene Flow clean", "a_frames_cleanpass/b/left/1.png",
       "a_frames_cleanpass/b/right/1.png", "a_disparity/b/left/1.pfm"},
      {Task::stereo, "Scene Flow final", "frames_finalpass/a_x2/left/0001.png",
       "frames_finalpass/a_x2/right/0001.png", "disparity/a_x2/left/0001.pfm"}};
  for (const Case& c : cases) {
    INFO(c.truth);
    const Scratch root;
    write_pair(root, c.task, c.first, c.second, c.truth, c.width, c.scale);
    for (const Path& folder : {root / "", root / c.truth.substr(0, c.truth.find('/'))}) {
      const Dataset dataset = open_dataset(folder, c.task);
      CHECK(dataset.layout == c.layout);
      REQUIRE(dataset.size() == 1);
      const Batch sample = dataset.read(0);
      CHECK(mean(sample.second - sample.first).item() == doctest::Approx(0.4));
      CHECK(all(equal(sample.truth, 2)));
    }
  }
}

TEST_CASE("published splits and invalid pixels are kept, and links are followed once") {
  const Scratch root;
  for (const std::string n : {"1", "2", "3"}) {
    write_pair(root, Task::flow, detail::text("chairs/data/0000", n, "_img1.ppm"),
               detail::text("chairs/data/0000", n, "_img2.ppm"),
               detail::text("chairs/data/0000", n, "_flow.flo"));
  }
  root.file("chairs/FlyingChairs_train_val.txt", "1\r\n2\r\n1\r\n");
  std::filesystem::create_directory_symlink(root / "chairs", root / "chairs/data/loop");
  const Dataset chairs = open_dataset(root / "chairs", Task::flow);
  CHECK(names_in(chairs.test_part()) == std::set<std::string>{"data/00002_img1.ppm"});
  CHECK(chairs.training_part().size() == 2);

  for (const std::string pass : {"clean", "final"}) {
    for (const std::string scene : {"a", "b"}) {
      const std::string frames = detail::text("sintel/", pass, "/", scene, "/frame_000");
      write_pair(root, Task::flow, frames + "1.png", frames + "2.png",
                 detail::text("sintel/flow/", scene, "/frame_0001.flo"));
    }
  }
  write_image(root / "sintel/invalid/a/frame_0001.png", expand(arange(6) < 3, {1, 4, 6}));
  const Dataset sintel = open_dataset(root / "sintel", Task::flow);
  CHECK(mean(isfinite(sintel.read(0).truth)).item() == 0.5);
  const Dataset held = sintel.hold_out(1).second;
  REQUIRE(held.size() == 2);
  CHECK(held.samples[0].truth == held.samples[1].truth);
  CHECK(sintel.hold_out(100).first.size() == 2);
}

TEST_CASE("what is no data set is refused with the layouts that are") {
  const Scratch root;
  root.file("notes/a.txt", "");
  CHECK_ERROR(open_dataset(root / "notes", Task::stereo), "notes", "disp_occ_0/*.png", "list file");
  CHECK_ERROR(open_dataset(root / "notes", Task::classes), "train-images-idx3-ubyte", "CLASS/");
  CHECK_ERROR(open_dataset(root / "missing", Task::flow), "missing", "no such");
  write_pair(root, Task::flow, "frame10.png", "frame11.png", "flow10.flo");
  write_flow(root / "flow10.flo", zeros({2, 3, 3}));
  Loader loader(open_dataset(root / "", Task::flow), {});
  CHECK_ERROR(loader.load(0), "flow10.flo", "3x3", "6x4");
}

TEST_CASE("an epoch holds each sample once, and a batch depends only on seed and step") {
  const Scratch root;
  const Dataset dataset = numbered_images(root, 12);
  CHECK((dataset.layout == "MNIST" && !dataset.may_mirror));
  for (const Device device : devices()) {
    // At their own size the images stay on the device; at another, threads frame them.
    for (const int64_t side : {5, 7}) {
      Loader loader(dataset, device, {4, side, side, 1, {.colour = false}});
      std::vector<Values> epochs(2);
      for (int64_t step = 0; step < 6; ++step) {
        const Batch& batch = loader.load(step);
        CHECK(max(abs(255 * mean(batch.first, {1, 2, 3}) - batch.truth)).item() < 1e-3);
        for (const double label : values_of(batch.truth)) epochs[step / 3].push_back(label);
      }
      CHECK(epochs[0] != epochs[1]);
      CHECK(values_of(Loader(dataset, device, {4, side, side, 1}).load(4).truth) ==
            Values(&epochs[1][4], &epochs[1][8]));
      CHECK(values_of(loader.load(0).truth) == Values(&epochs[0][0], &epochs[0][4]));
      std::sort(epochs[1].begin(), epochs[1].end());
      CHECK(epochs[1] == values_of(arange(12)));
    }
  }
}

TEST_CASE(
    "after any augmentation, warping the second image by sparse truth still gives the first") {
  for (const Device device : devices()) {
    for (const Task task : {Task::flow, Task::stereo}) {
      const Batch source = moving_picture(task, device);
      std::set<int> directions;
      for (uint64_t seed = 0; seed < 60; ++seed) {
        const Batch batch = augmented(task, source, 48, 64, seed, {.colour = false});
        const Tensor flow =
            task == Task::flow ? batch.truth : stack({-batch.truth, 0 * batch.truth}, 1);
        const auto inner = [](const Tensor& x) { return slice(slice(x, 2, 12, -12), 3, 12, -12); };
        const Tensor error = inner(abs(warp(batch.second, flow) - batch.first));
        CHECK(max(where(isfinite(error), error, 0)).item() < 0.01);
        CHECK(std::abs(mean(isfinite(error)).item() - 0.1) < 0.06);
        const Values total = values_of(sum(where(isfinite(flow), flow, 0), {0, 2, 3}));
        directions.insert(2 * (total[0] > 0) + (total[1] > 0));
      }
      CHECK(directions.size() == (task == Task::flow ? 4 : 1));
    }
  }
}

TEST_CASE("colour changes leave the truth alone, and beyond a small sample it is unknown") {
  const Batch source = moving_picture(Task::stereo, {});
  double change = 0;
  for (uint64_t seed = 0; seed < 8; ++seed) {
    const Batch batch = augmented(Task::stereo, source, 90, 120, seed, {false, false, true});
    CHECK(known(batch.truth) == known(source.truth));
    change += relative_error(batch.first, source.first);
  }
  CHECK(change > 0.1);
  CHECK(sum(isfinite(augmented(Task::stereo, source, 100, 200, 0, {false, false}).truth)).item() ==
        sum(isfinite(source.truth)).item());
}

TEST_CASE("class folders as people unpack them") {
  const auto found_in = [](const std::vector<std::string>& files) {
    const Scratch root;
    for (const std::string& file : files) root.file(file, "");
    const Dataset dataset = open_dataset(root / "", Task::classes);
    std::string summary;
    for (const Sample& sample : dataset.samples)
      summary += dataset.class_names[sample.label] + (sample.is_test ? "? " : " ");
    return summary;
  };
  CHECK(found_in({"car/1.png", "train/1.JPG", "runs/a/samples.png",
                  "runs/a/checkpoint.safetensors"}) == "car train ");
  CHECK(found_in({"x/Training/a/1.png", "x/Training/b/1.png", "x/Test/b/1.png",
                  "x/Validation/a/1.png"}) == "a b b? ");
  CHECK(found_in({"seg_train/seg_train/a/1.png", "seg_train/seg_train/b/1.png",
                  "seg_test/seg_test/a/1.png", "seg_pred/1.png"}) == "a b a? ");
  CHECK(found_in({"train/a/images/1.png", "train/b/images/1.png", "val/b/1.png",
                  "test/unknown/1.png"}) == "a b b? ");
  CHECK_ERROR(
      found_in({"MNIST/raw/train-images-idx3-ubyte", "Fashion/raw/train-images-idx3-ubyte"}),
      "name one");
}

TEST_CASE("a loader can pass over a damaged file") {
  const Scratch root;
  write_image(root / "a/1.png", zeros({3, 4, 4}));
  root.file("b/1.png", "");
  Loader loader(open_dataset(root / "", Task::classes), {}, {.batch = 4, .skip_unreadable = true});
  CHECK(values_of(loader.load(0).truth) == Values(4, 0));
}
