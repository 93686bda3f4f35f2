// Both images of a pair are seen through the same linear map, so a displacement only has to be
// taken through its inverse.
#include <vistape/data/augment.h>
#include <vistape/data/texture.h>
#include <vistape/ops/checks.h>
#include <vistape/tensor/copy.h>

namespace vt {
namespace {

using detail::log_uniform;
using detail::Rgb;

struct Cropping {
  Task task;
  AugmentOptions options;
  int64_t key;
  int64_t rows, columns;  // Of the source.
  int64_t height, width;
};

// Pixel (x, y) of the crop is (xx x + xy y + x0, yx x + yy y + y0) of the source.
struct Placement {
  float xx = 1, xy = 0, x0 = 0, yx = 0, yy = 1, y0 = 0;

  VT_HD Placement(const Cropping& c, RandomStream& random) {
    const bool is_class = c.task == Task::classes;
    if (c.options.geometry && random.uniform() < (is_class ? 0.3F : 0.8F)) {
      const float step =
          is_class ? log_uniform(random, 0.85F, 1.1F) : log_uniform(random, 0.7F, 1.15F);
      const float stretch = log_uniform(random, 0.9F, 1.1F);
      const float angle = c.task == Task::flow ? 0.1F * random.normal() : 0;
      xx = step * stretch * std::cos(angle);
      xy = -step * std::sin(angle);
      yx = step * stretch * std::sin(angle);
      yy = step * std::cos(angle);
    }
    if (c.options.mirror && c.task != Task::stereo && random.uniform() < 0.5F) {
      xx = -xx;
      yx = -yx;
    }
    if (c.options.mirror && !is_class && random.uniform() < 0.1F) {
      xy = -xy;
      yy = -yy;
    }
    // Whole pixels, so that an unscaled crop is not blurred.
    const auto origin = [&](float across, float down, int64_t side) {
      const float reach_x = across * static_cast<float>(c.width - 1);
      const float reach_y = down * static_cast<float>(c.height - 1);
      const auto length = static_cast<float>(side - 1);
      const float spare = length - std::abs(reach_x) - std::abs(reach_y);
      const float room = larger(spare, is_class && c.options.geometry ? 0.15F * length : 0);
      return std::floor((length - reach_x - reach_y - room) / 2 + (room + 1) * random.uniform());
    };
    x0 = origin(xx, xy, c.columns);
    y0 = origin(yx, yy, c.rows);
  }
};

struct Lighting {
  Rgb gain = {1, 1, 1};
  float offset = 0, gamma = 1;

  VT_HD void vary(RandomStream& random, float strength) {
    gain = gain + Rgb::draw(random, -0.3F * strength, 0.3F * strength, 0.08F * strength);
    offset += 0.08F * strength * random.uniform(-1, 1);
    gamma *= std::exp(0.25F * strength * random.uniform(-1, 1));
  }

  VT_HD float operator()(float value, int channel) const {
    const float scale = channel == 0 ? gain.r : channel == 1 ? gain.g : gain.b;
    return gamma == 1 ? value
                      : clamped(scale * std::pow(larger(value, 0.0F), gamma) + offset, 0.0F, 1.0F);
  }
};

struct Augment {
  Cropping c;
  const float *images[2], *truth;
  float *new_images[2], *new_truth;

  VT_HD float bilinear(const float* plane, float x, float y) const {
    x = clamped(x, 0.0F, static_cast<float>(c.columns - 1));
    y = clamped(y, 0.0F, static_cast<float>(c.rows - 1));
    const float across = x - std::floor(x);
    const float down = y - std::floor(y);
    const float* corner = plane + static_cast<int64_t>(y) * c.columns + static_cast<int64_t>(x);
    const auto blend = [&](const float* line) {
      return line[0] + across * (line[across > 0 ? 1 : 0] - line[0]);
    };
    return blend(corner) + down * (blend(corner + (down > 0 ? c.columns : 0)) - blend(corner));
  }

  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const int64_t sample = row / c.height;
    RandomStream random(c.key, sample);
    const Placement p(c, random);
    Lighting lights[2];
    if (c.options.colour && random.uniform() < 0.5F)
      lights[0].vary(random, c.task == Task::classes ? 0.5F : 1);
    lights[1] = lights[0];
    if (c.options.colour && random.uniform() < 0.2F) lights[1].vary(random, 0.4F);

    const int64_t plane = c.rows * c.columns;
    const int64_t new_plane = c.height * c.width;
    const float determinant = p.xx * p.yy - p.xy * p.yx;
    for (const int64_t column : lanes) {
      const int64_t pixel = row % c.height * c.width + column;
      const float x =
          p.xx * static_cast<float>(column) + p.xy * static_cast<float>(row % c.height) + p.x0;
      const float y =
          p.yx * static_cast<float>(column) + p.yy * static_cast<float>(row % c.height) + p.y0;
      for (int i = 0; i < (c.task == Task::classes ? 3 : 6); ++i) {
        const int64_t channel = 3 * sample + i % 3;
        new_images[i / 3][channel * new_plane + pixel] =
            lights[i / 3](bilinear(images[i / 3] + channel * plane, x, y), i % 3);
      }
      if (c.task == Task::classes) continue;
      const auto near_x = static_cast<int64_t>(std::floor(x + 0.5F));
      const auto near_y = static_cast<int64_t>(std::floor(y + 0.5F));
      const bool inside = near_x >= 0 && near_x < c.columns && near_y >= 0 && near_y < c.rows;
      const auto nearest = [&](int64_t channel) {
        return inside ? truth[channel * plane + near_y * c.columns + near_x] : NAN;
      };
      if (c.task == Task::stereo) {
        new_truth[sample * new_plane + pixel] = nearest(sample) / p.xx;
        continue;
      }
      const float u = nearest(2 * sample);
      const float v = nearest(2 * sample + 1);
      new_truth[2 * sample * new_plane + pixel] = (p.yy * u - p.xy * v) / determinant;
      new_truth[(2 * sample + 1) * new_plane + pixel] = (p.xx * v - p.yx * u) / determinant;
    }
  }
};

}  // namespace

Batch augmented(Task task, const Batch& batch, int64_t height, int64_t width, uint64_t seed,
                const AugmentOptions& options) {
  constexpr std::string_view kOp = "augmented";
  detail::require_rank(kOp, "the first image", batch.first, 4, "[N, 3, H, W]");
  const Shape& shape = batch.first.shape();
  require(shape[1] == 3 && shape.numel() > 0, kOp, "images must be [N, 3, H, W], got ", shape);
  const bool is_pair = task != Task::classes;
  require(!is_pair || (batch.second.defined() && batch.truth.defined()), kOp, task,
          " needs two images and the truth");
  detail::require_shape(kOp, "the second image", batch.second, shape);
  detail::require_shape(kOp, "the truth", batch.truth, detail::truth_shape(task, shape));
  require_same_device(kOp, {batch.first, batch.second, batch.truth});
  detail::require_option(kOp, "height", height, 1);
  detail::require_option(kOp, "width", width, 1);

  const TensorOptions planar{batch.first.device()};
  const Shape cropped = {shape[0], 3, height, width};
  const Tensor first = detail::converted(batch.first, planar);
  const Tensor second = detail::converted(batch.second, planar);
  const Tensor truth = detail::converted(is_pair ? batch.truth : Tensor(), planar);
  Batch result = {empty(cropped, planar), is_pair ? empty(cropped, planar) : Tensor(),
                  is_pair ? empty(detail::truth_shape(task, cropped), planar) : batch.truth};
  using detail::data_or_null;
  launch_rows(planar.device, {shape[0] * height, width, 64},
              Augment{{task, options, static_cast<int64_t>(RandomStream::mix(seed)), shape[2],
                       shape[3], height, width},
                      {first.data<float>(), data_or_null<float>(second)},
                      data_or_null<float>(truth),
                      {result.first.mutable_data<float>(),
                       detail::mutable_data_or_null<float>(result.second)},
                      is_pair ? result.truth.mutable_data<float>() : nullptr});
  return result;
}

}  // namespace vt
