// The tutorial's RoI align, as a user's rule. taps.py times torchvision's on the same sizes.
#include "../examples/roi_align.h"
#include "rows.h"

vt::cli::OpCase vt::bench::roi_align_case(const Shape& shape, Device device) {
  constexpr int64_t kEach = 512, kSide = 28;
  const int64_t count = kEach * shape[0];
  const Tensor room = from_values<int64_t>({shape[3] - kSide, shape[2] - kSide}, {2}, {device});
  const Tensor corners = rand({count, 2}, {device}) * room;
  const Tensor boxes = concat({corners, corners + kSide}, 1);
  const Tensor images = to(floor(arange(count, {device}) / kEach), DType::i64);
  return {"",
          "",
          {{"x", randn(shape, {device, DType::f32, Layout::channels_last})}},
          [=](const cli::Tensors& in) {
            return roi_align(in.at("x"), boxes, images, {7, 7, 2});
          }};
}
