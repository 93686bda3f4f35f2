// Public files that are not in the repository; see real_data().
#include "support.h"

TEST_SUITE_BEGIN("real_data");

TEST_CASE("every sample format opens, and twins agree") {
  if (real_data().empty()) return;
  const Path formats = real_data() / "formats";
  for (const auto& file : std::filesystem::recursive_directory_iterator(formats)) {
    if (!file.is_regular_file()) continue;
    if (file.path().stem().string().starts_with("hopper") && file.path().extension() == ".pfm") {
      CHECK_ERROR(read_image(file.path()), "its values go from 1 to 255");
      continue;
    }
    const Tensor image = read_image(file.path());
    CHECK_MESSAGE((image.size(0) == 3 && max(image).item() > min(image).item()),
                  file.path().string());
  }
  const auto difference = [&](const std::string& a, const std::string& b) {
    return 255 * mean(abs(read_image(formats / a) - read_image(formats / b))).item();
  };
  for (const std::string kind : {"0g08", "0g16", "2c08", "2c16", "3p08", "4a08", "6a16"}) {
    CHECK(difference(text("png/basi", kind, ".png"), text("png/basn", kind, ".png")) == 0);
  }
  for (const int turn : {3, 6, 8})
    CHECK(difference("jpeg/hopper.jpg", text("jpeg/hopper_orientation_", turn, ".jpg")) < 5);
  CHECK(difference("jpeg/video-001.q50.420.jpeg", "jpeg/video-001.q50.420.progressive.jpeg") == 0);
  CHECK(values_of(read_disparity(formats / "pfm/hopper.pfm")) ==
        values_of(read_disparity(formats / "pfm/hopper_be.pfm")));
  const Values deep = values_of(read_image(formats / "png/basn0g16.png"));
  CHECK(std::set(deep.begin(), deep.end()).size() > 256);
  const Scratch scratch;
  CHECK_ERROR(
      read_image(scratch.file("cut.jpg", read_file(formats / "jpeg/hopper.jpg").substr(0, 3000))),
      "cut.jpg", "cut short");
}

TEST_CASE("zero flow has the published error on Middlebury") {
  if (real_data().empty()) return;
  std::vector<Batch> truths;
  for (const Sample& sample : read_sample_list(real_data() / "flow-middlebury.txt"))
    truths.push_back({{}, {}, unsqueeze(read_flow(sample.truth), 0)});
  CHECK(std::abs(blind_guess_scores(Task::flow, truths)[0].second - 3.877) < 0.001);
}

TEST_CASE("the truth of every real pair warps the second image towards the first") {
  if (real_data().empty()) return;
  for (const std::string list : {"flow-middlebury.txt", "flow-other.txt", "stereo.txt"}) {
    for (const Sample& sample : read_sample_list(real_data() / list)) {
      const Tensor first = unsqueeze(read_image(sample.first), 0);
      const Tensor second = unsqueeze(read_image(sample.second), 0);
      const Tensor flow = list == "stereo.txt" ? read_disparity(sample.truth, sample.scale) *
                                                     from_values({-1, 0}, {2, 1, 1})
                                               : read_flow(sample.truth);
      const Tensor warped = warp(second, unsqueeze(flow, 0));
      CHECK_MESSAGE(
          l1_loss(first, warped).item() < 0.6 * l1_loss(first, second, isfinite(warped)).item(),
          sample.name);
    }
  }
}

TEST_CASE("the published folders give the samples and scales of the list") {
  if (real_data().empty()) return;
  const Dataset found = open_dataset(real_data() / "stereo", Task::stereo);
  Dataset listed = open_dataset(real_data() / "stereo.txt", Task::stereo);
  for (const Sample& sample : read_sample_list(real_data() / "stereo-eth3d.txt"))
    listed.samples.push_back(sample);
  CHECK(found.size() == listed.size());
  for (const Sample& sample : listed.samples) {
    CHECK_MESSAGE(std::any_of(found.samples.begin(), found.samples.end(),
                              [&](const Sample& other) {
                                return equivalent(other.second, sample.second) &&
                                       equivalent(other.truth, sample.truth) &&
                                       other.scale == sample.scale;
                              }),
                  sample.name);
  }
  CHECK(open_dataset(real_data() / "flow", Task::flow).layout ==
        "FlyingChairs, Middlebury, Sintel final");
}
