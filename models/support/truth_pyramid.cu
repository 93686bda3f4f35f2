#include <cmath>

#include <vistape/models/support/maps.h>
#include <vistape/tensor/backend/copy.h>
#include <vistape/tensor/launch.h>

namespace vt::detail {
namespace {

template <class T>
struct PoolKnown {
  int64_t channels, fine_height, fine_width, height, width, factor;
  const T* fine;
  const float* fine_counts;
  T* means;
  float* counts;

  VT_HD void operator()(int64_t index) const {
    const int64_t cell = index / channels;
    const int64_t left = cell % width * factor;
    const int64_t top = cell / width % height * factor;
    const int64_t first_row = cell / width / height * fine_height;
    Compute<T> total = 0;
    float count = 0;
    for (int64_t y = top; y < smaller(top + factor, fine_height); ++y) {
      for (int64_t x = left; x < smaller(left + factor, fine_width); ++x) {
        const int64_t pixel = (first_row + y) * fine_width + x;
        const T* values = fine + pixel * channels;
        bool is_known = true;
        for (int64_t c = 0; c < channels; ++c)
          is_known = is_known && std::abs(Compute<T>(values[c])) < INFINITY;
        if (!is_known) continue;
        const float weight = fine_counts == nullptr ? 1 : fine_counts[pixel];
        total += weight * values[index - cell * channels];
        count += weight;
      }
    }
    means[index] = T(total / count);
    if (index == cell * channels) counts[cell] = count;
  }
};

}  // namespace

TruthPyramid::TruthPyramid(const Tensor& truth, int64_t height, int64_t width)
    : height_(height), width_(width), means_(channels_last(detach(truth))) {}

Tensor TruthPyramid::at(int64_t height) {
  const int64_t factor = height_ / height;
  height_ = height;
  width_ /= factor;
  const Tensor means =
      empty({means_.size(0), means_.size(1), height_, width_}, means_.options(kNhwc));
  const Tensor counts = empty({means_.size(0), height_, width_}, {means_.device()});
  dispatch_float("loss", means.dtype(), [&]<class T>() {
    launch(means.device(), means.numel(),
           PoolKnown<T>{means.size(1), means_.size(2), means_.size(3), height_, width_, factor,
                        means_.data<T>(kNhwc), data_or_null<float>(counts_),
                        means.mutable_data<T>(kNhwc), counts.mutable_data<float>()},
           8 * factor * factor);
  });
  counts_ = counts;
  return means_ = means;
}

}  // namespace vt::detail
