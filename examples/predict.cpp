// Flow between two frames that lie in memory as OpenCV holds them.
#include <iostream>

#include <vistape/vistape.h>

// The fields of a cv::Mat of type CV_8UC3.
struct Mat {
  int rows, cols;
  size_t step;
  const unsigned char* data;
};

vt::Tensor image_of(const Mat& frame) {
  const vt::Tensor pixels = vt::empty({1, frame.rows, frame.cols, 3}, {.dtype = vt::DType::u8});
  const size_t bytes = size_t{3} * frame.cols;
  for (int row = 0; row < frame.rows; ++row)
    std::memcpy(pixels.mutable_data<uint8_t>() + row * bytes, frame.data + row * frame.step, bytes);
  return vt::flip(vt::permute(pixels, {0, 3, 1, 2}), 1);  // BGR to RGB.
}

int main() try {
  std::vector<unsigned char> memory(size_t{200} * 50);
  for (size_t i = 0; i < memory.size(); ++i) memory[i] = i % 200 / 3 * (i / 200) % 251;
  const Mat first{48, 60, 200, memory.data() + 6}, second{48, 60, 200, memory.data()};

  const auto model = vt::load_model("flow", vt::Device::automatic()).model;
  const vt::Tensor flow = model->predict(image_of(first), image_of(second));
  const std::vector<float> uv = vt::permute(flow, {0, 2, 3, 1}).to_vector();

  vt::Predictor predictor(*model);
  vt::Tensor latest;
  for (int frame = 0; frame < 4; ++frame) latest = predictor(image_of(first), image_of(second));

  std::cout << "the centre moves " << uv[size_t{2} * (24 * 60 + 30)] << " pixels to the right\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
