#pragma once

#include <vistape/core.h>

// Each bin of a box is the mean of samples x samples bilinear reads. One read is one tap.
struct RoiAlign {
  int rows, columns, samples;

  VT_HD auto along(auto low, auto high, int step, int steps, int size) const {
    const auto place = low + (high - low) * (step + 0.5F) / steps - 0.5F;
    const bool is_near = place >= -1 && place <= size;
    return vt::linear_at(place).padded(size,
                                       is_near ? vt::WarpPadding::border : vt::WarpPadding::zeros);
  }

  VT_HD auto operator()(vt::Tap tap, auto left, auto top, auto right, auto bottom) const {
    const int down = tap.y * samples + tap.index / samples;
    const int across = tap.x * samples + tap.index % samples;
    return 1.0 / (samples * samples) *
           tap.map(along(top, bottom, down, rows * samples, tap.map.height),
                   along(left, right, across, columns * samples, tap.map.width));
  }
};

// Boxes are [R, 4] = (left, top, right, bottom), and `images` says which image each is in.
inline vt::Tensor roi_align(const vt::Tensor& x, const vt::Tensor& boxes, const vt::Tensor& images,
                            RoiAlign bins) {
  return vt::gather_taps("roi_align", bins, x, {boxes.size(0), x.size(1), bins.rows, bins.columns},
                         {.taps = bins.samples * bins.samples, .samples = images},
                         vt::per_pixel<4>(boxes));
}
