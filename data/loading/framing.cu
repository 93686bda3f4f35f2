#include <vistape/data/batch.h>
#include <vistape/data/loading/frame.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/ops.h>

namespace vt {
namespace {

using namespace detail;

// Keys's kernel with a = -0.5, as in Pillow.
VT_HD float cubic(float x) {
  x = std::abs(x);
  return x < 1 ? (1.5F * x - 2.5F) * x * x + 1 : x < 2 ? ((2.5F - 0.5F * x) * x - 4) * x + 2 : 0;
}

// The central `kept` pixels of an axis that is scaled from `length` to `scaled`.
Frame::Sampling central(int length, int64_t scaled, int64_t kept) {
  const double step = length / static_cast<double>(scaled);
  const double start = (std::nearbyint(0.5 * (scaled - kept)) + 0.5) * step - 0.5;
  const double radius = 2 * std::max(step, 1.0);
  const auto inside = [&](double at) {
    return static_cast<int>(std::clamp(at, 0.0, length - 1.0));
  };
  return {start, step, inside(start - radius),
          inside(start + step * static_cast<double>(kept - 1) + radius + 1)};
}

// Filters along the rows into `middle`, and then down its columns into `out`.
template <bool kDown>
struct Filter {
  const Frame* frames;
  float *middle, *out;
  int middle_rows, height, width;

  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const int rows = kDown ? height : middle_rows;
    const int64_t sample = row / rows;
    const auto y = static_cast<int>(row % rows);
    const int top = frames[sample].down.first;
    if (!kDown && top + y > frames[sample].down.last) return;
    const Pixels in =
        kDown ? Pixels::planar(middle, sample, 3, middle_rows, width) : frames[sample].image;
    const Frame::Sampling axis = kDown ? frames[sample].down : frames[sample].across;
    const float radius = 2 * larger(static_cast<float>(axis.step), 1.0F);
    const float squeeze = 2 / radius;
    for (const int64_t x : lanes) {
      // Counted from a pixel near by, since a float would lose digits far into a large image.
      const double place = axis.start + axis.step * static_cast<double>(kDown ? y : x);
      const auto near = static_cast<int>(place);
      const auto centre = static_cast<float>(place - near);
      const int last = smaller(axis.last, near + static_cast<int>(centre + radius));
      float sums[3] = {};
      float total = 0;
      for (int i = larger(axis.first, near + static_cast<int>(std::ceil(centre - radius)));
           i <= last; ++i) {
        const float weight = cubic((static_cast<float>(i - near) - centre) * squeeze);
        total += weight;
        for (int c = 0; c < 3; ++c)
          sums[c] += weight * (kDown ? in.level(i - top, x, c) : in.level(top + y, i, c));
      }
      for (int c = 0; c < 3; ++c) {
        const float value = clamped(sums[c] / (total * in.unit), 0.0F, 1.0F);
        (kDown ? out : middle)[((3 * sample + c) * rows + y) * width + x] =
            frames[sample].rounds_to_bytes ? std::floor(255 * value + 0.5F) / 255 : value;
      }
    }
  }
};

Tensor framed(const Frame& frame, int64_t height, int64_t width) {
  const Tensor result = empty({1, 3, height, width});
  fill_from_frames(result, &frame, frame.reach().rows);
  return squeeze(result, 0);
}

}  // namespace

Frame::Frame(const Pixels& source, const Framing& framing)
    : image(source), rounds_to_bytes(source.bytes == 1) {
  constexpr std::string_view kOp = "framed_image";
  const auto [height, width, share] = framing;
  require_option(kOp, "height", height, 1);
  require_option(kOp, "width", width, 1);
  require(share >= 0.01 && share <= 1, kOp, "share must be from 0.01 to 1, got ", share);
  const auto tall = static_cast<int64_t>(static_cast<double>(height) / share);
  const auto wide = static_cast<int64_t>(static_cast<double>(width) / share);
  down = central(image.rows, std::max(tall, wide * image.rows / image.columns), height);
  across = central(image.columns, std::max(wide, tall * image.columns / image.rows), width);
}

void detail::fill_from_frames(const Tensor& images, const Frame* frames, int64_t most_rows) {
  const Tensor middle = empty(images.shape().with(2, most_rows), images.options());
  const auto pass = [&]<bool kDown>(int64_t rows) {
    launch_rows(images.device(), {images.size(0) * rows, images.size(3), 64},
                Filter<kDown>{frames, middle.mutable_data<float>(), images.mutable_data<float>(),
                              static_cast<int>(most_rows), static_cast<int>(images.size(2)),
                              static_cast<int>(images.size(3))});
  };
  pass.template operator()<false>(most_rows);
  pass.template operator()<true>(images.size(2));
}

Raster detail::framed_raster(const Raster& image, const Framing& framing) {
  return Raster::copy_of(
      permute(framed({image, framing}, framing.height, framing.width), {1, 2, 0}));
}

Tensor framed_image(const Tensor& image, int64_t height, int64_t width, double share) {
  require(image.rank() == 3 && image.numel() > 0, "framed_image",
          "the image must be [C, H, W], got ", image.shape());
  const Tensor host = unit_range("framed_image", detach(image), {});
  const bool holds_bytes = max(abs(host * 255 - round(host * 255))).item() < 1e-3;
  // Any other number of channels goes through as that many grey images.
  const int together = image.size(0) == 3 ? 3 : 1;
  std::vector<Tensor> parts;
  for (int64_t i = 0; i < image.size(0) / together; ++i) {
    const Pixels part =
        Pixels::planar(host.data<float>(), i, together, static_cast<int>(image.size(1)),
                       static_cast<int>(image.size(2)));
    Frame frame(part, {height, width, share});
    frame.rounds_to_bytes = holds_bytes;
    parts.push_back(slice(framed(frame, height, width), 0, 0, together));
  }
  return concat(parts, 0);
}

}  // namespace vt
