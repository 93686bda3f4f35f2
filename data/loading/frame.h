#pragma once

#include <vistape/data/formats/raster.h>
#include <vistape/data/framing.h>

// framed_image, for stored images on either device.
namespace vt::detail {

/// One image's way into its frame.
struct Frame {
  /// Along one axis, pixel i lies at start + i * step of the image, and reads from first to last.
  struct Sampling {
    double start, step;
    int first, last;
  };

  Frame() = default;
  Frame(const Pixels& source, const Framing& framing);

  /// The part of the image that it reads.
  Box reach() const {
    return {down.first, across.first, down.last + 1 - down.first, across.last + 1 - across.first};
  }

  Pixels image = {};
  Sampling down = {}, across = {};
  /// As Pillow does after each pass; public weights notice the difference.
  bool rounds_to_bytes = false;
};

/// Makes each image of the planar [N, 3, H, W] from its Frame, none of which reaches over more than
/// `most_rows`. The frames and their pixels are on the images' device.
void fill_from_frames(const Tensor& images, const Frame* frames, int64_t most_rows);

/// In floats, on the CPU.
Raster framed_raster(const Raster& image, const Framing& framing);

}  // namespace vt::detail
