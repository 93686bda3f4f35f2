#include <set>

#include <vistape/data/datasets/progress_line.h>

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
      {Task::flow, "Sintel clean", "t/clean/a/frame_9.png", "t/clean/a/frame_10.png",
       "t/flow/a/frame_9.flo"},
      {Task::flow, "Sintel clean", "t/clean/a/frame_99.png", "t/clean/a/frame_100.png",
       "t/flow/a/frame_99.flo"},
      {Task::flow, "HD1K", "hd1k_input/image_2/000001_0009.png",
       "hd1k_input/image_2/000001_0010.png", "hd1k_flow_gt/flow_occ/000001_0009.png"},
      {Task::flow, "Scene Flow final", "monkaa__frames_finalpass/frames_finalpass/a/left/0006.png",
       "monkaa__frames_finalpass/frames_finalpass/a/left/0007.png",
       "monkaa__optical_flow/optical_flow/a/into_future/left/OpticalFlowIntoFuture_0006_L.pfm"},
      {Task::flow, "Scene Flow clean", "monkaa_frames_cleanpass/a/left/0006.png",
       "monkaa_frames_cleanpass/a/left/0007.png",
       "monkaa_optical_flow/a/into_future/left/OpticalFlowIntoFuture_0006_L.pfm"},
      {Task::stereo, "ETH3D", "two_view_training/a/im0.png", "two_view_training/a/im1.png",
       "two_view_training_gt/a/disp0GT.pfm"},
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
    write_pair(root, Task::flow, text("chairs/data/0000", n, "_img1.ppm"),
               text("chairs/data/0000", n, "_img2.ppm"), text("chairs/data/0000", n, "_flow.flo"));
  }
  root.file("chairs/FlyingChairs_train_val.txt", "1\r\n2\r\n1\r\n");
  std::filesystem::create_directory_symlink(root / "chairs", root / "chairs/data/loop");
  const Dataset chairs = open_dataset(root / "chairs", Task::flow);
  CHECK(names_in(chairs.test_part()) == std::set<std::string>{"data/00002_img1.ppm"});
  CHECK(chairs.training_part().size() == 2);

  for (const std::string pass : {"clean", "final"}) {
    for (const std::string scene : {"a", "b"}) {
      const std::string frames = text("sintel/", pass, "/", scene, "/frame_000");
      write_pair(root, Task::flow, frames + "1.png", frames + "2.png",
                 text("sintel/flow/", scene, "/frame_0001.flo"));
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

TEST_CASE("an image's size is read from its header, upright") {
  const Scratch root;
  for (const std::string name : {"a.png", "a.jpg", "a.ppm", "a.pfm", "a.npy"}) {
    write_image(root / name, rand({3, 5, 9}));
    CHECK(read_image_size(root / name) == Shape{5, 9});
  }
  const std::string turned(
      "\xFF\xE1\0\x1E"
      "Exif\0\0MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\6\0\0",
      32);
  const Path photo = root.file("b.jpg", read_file(root / "a.jpg").insert(2, turned));
  CHECK(read_image_size(photo) == Shape{9, 5});
  CHECK(values_of(read_image(photo)) ==
        values_of(flip(transpose(read_image(root / "a.jpg"), 1, 2), 2)));
}

TEST_CASE("a long job shows how far it is, and a short one nothing") {
  std::ostringstream shown;
  std::streambuf* before = std::cerr.rdbuf(shown.rdbuf());
  detail::ProgressLine("files", 9, std::chrono::hours(1)).show(3);
  const std::string early = shown.str();
  detail::ProgressLine("files", 9, {}).show(4);
  std::cerr.rdbuf(before);
  CHECK(early.empty());
  CHECK(has(shown.str(), "4 of 9 files"));
}

TEST_CASE("Sintel's disparity is spread over three channels") {
  const Scratch root;
  write_pair(root, Task::stereo, "final_left/a/frame_0001.png", "final_right/a/frame_0001.png",
             "unused.pfm");
  write_image(root / "disparities/a/frame_0001.png",
              expand(from_values({3, 32, 128}, {3, 1, 1}) / 255, {3, 4, 6}));
  CHECK(all(equal(open_dataset(root / "", Task::stereo).read(0).truth, 12.5078125)));
}

TEST_CASE("each set under one root keeps its split") {
  const Scratch root;
  for (const std::string stem : {"a/data/00001", "a/data/00002", "b/00001", "b/00002"})
    write_pair(root, Task::flow, stem + "_img1.ppm", stem + "_img2.ppm", stem + "_flow.flo");
  root.file("a/FlyingChairs_train_val.txt", "1\r\n2\r\n");
  root.file("b/FlyingChairs_train_val.txt", " 2\n 1");
  write_pair(root, Task::flow, "k/image_2/0_10.png", "k/image_2/0_11.png", "k/flow_occ/0_10.png");
  const Dataset all = open_dataset(root / "", Task::flow);
  CHECK(names_in(all.training_part()) ==
        std::set<std::string>{"a/data/00001_img1.ppm", "b/00002_img1.ppm", "k/image_2/0_10.png"});
  CHECK(names_in(all.test_part()) ==
        std::set<std::string>{"a/data/00002_img1.ppm", "b/00001_img1.ppm", "k/image_2/0_10.png"});
}

TEST_CASE("a class folder takes each name that a JPEG goes by") {
  const Scratch root;
  write_image(root / "a/0.jpg", zeros({3, 4, 4}));
  for (const char* name : {"b/0.jfif", "b/1.JPE"}) root.file(name, read_file(root / "a/0.jpg"));
  CHECK(open_dataset(root / "", Task::classes).size() == 3);
}

TEST_CASE("batches come in order, framed, and without damaged samples if those are forgiven") {
  const Scratch root;
  for (int i = 0; i < 5; ++i) write_image(root / text(i / 3, "/", i, ".png"), rand({3, 6 + i, 9}));
  root.file("0/1.png", "rubbish");
  const Dataset images = open_dataset(root / "", Task::classes);
  CHECK(images.largest_crop() == Shape{9, 9});
  ReadOptions reading{.device = devices().back(), .framing = {4, 5}, .batch = 3};
  std::vector<Batch> batches;
  const auto keep = [&](const Batch& batch, const Sample&) {
    return batches.push_back(batch), true;
  };
  CHECK_ERROR(images.for_each_batch(reading, keep), "1.png");

  std::string damaged;
  reading.on_damage = [&](const Sample& sample, const Error&) { damaged += sample.name; };
  CHECK(images.for_each_batch(reading, keep) == 5);
  REQUIRE(batches.size() == 2);
  CHECK(damaged == "0/1.png");
  CHECK(values_of(batches[0].truth) == Values{0, 0, 1});
  CHECK(relative_error(squeeze(batches[1].first, 0),
                       framed_image(read_image(root / "1/4.png"), 4, 5)) < 1e-6);
  CHECK(images.for_each_batch(reading, [](const Batch&, const Sample&) { return false; }) == 4);
}

TEST_CASE("footage is read as pairs without truth, on any device") {
  const Scratch root;
  for (const int frame : {9, 10, 11}) write_image(root / text("f", frame, ".png"), rand({3, 4, 7}));
  const Dataset pairs = open_footage({root / ""}, Task::flow);
  CHECK(pairs.largest_crop() == Shape{4, 7});
  for (const Device device : devices()) {
    std::string names;
    pairs.for_each_batch({device}, [&](const Batch& pair, const Sample& sample) {
      CHECK((pair.first.device() == device && !pair.truth.defined()));
      CHECK(values_of(pair.second) == values_of(read_image(sample.second)));
      CHECK(values_of(pair.first) ==
            values_of(read_pair(sample.first, sample.second, device).first));
      names += sample.name;
      return true;
    });
    CHECK(names == "f9f10");
  }
  CHECK_ERROR(open_footage({}, Task::flow), "got 0 inputs");
  CHECK_ERROR(open_footage({root / ""}, Task::classes), "flow and stereo");
}
