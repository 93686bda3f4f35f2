// Both images of a pair are seen through the same linear map, so a displacement only has to be
// taken through its inverse.
#include <vistape/data/loading/crop.h>
#include <vistape/ops/checks.h>
#include <vistape/tensor/backend/copy.h>

namespace vt {
namespace {

using namespace detail;

struct DrawCrops {
  Cropping cropping;
  int64_t key;
  const float *first, *second, *truth;
  int rows, columns;
  Crop* crops;

  VT_HD void operator()(int64_t sample) const {
    Crop crop{{Pixels::planar(first, sample, 3, rows, columns),
               Pixels::planar(second, sample, 3, rows, columns),
               Pixels::planar(truth, sample, cropping.task == Task::flow ? 2 : 1, rows, columns)}};
    crop.draw(cropping, rows, columns, RandomStream(key, sample));
    crops[sample] = crop;
  }
};

VT_HD float bilinear(const Pixels& image, float x, float y, int colour) {
  x = clamped(x, 0.0F, static_cast<float>(image.columns - 1));
  y = clamped(y, 0.0F, static_cast<float>(image.rows - 1));
  const auto left = static_cast<int>(x);
  const auto top = static_cast<int>(y);
  const float across = x - static_cast<float>(left);
  const float down = y - static_cast<float>(top);
  const auto blend = [&](int row) {
    const float start = image.level(row, left, colour);
    return start + across * (image.level(row, left + (across > 0 ? 1 : 0), colour) - start);
  };
  const float upper = blend(top);
  return (upper + down * (blend(top + (down > 0 ? 1 : 0)) - upper)) / image.unit;
}

struct Augment {
  Task task;
  const Crop* crops;
  int64_t height, width;
  float* images[2];
  void* truth;

  // `out` is the pixel's place in the first plane of the sample's truth.
  VT_HD void write_truth(const Crop& crop, float x, float y, float* out) const {
    const Pixels& field = crop.parts[2];
    const Placement& p = crop.placement;
    const auto column = static_cast<int>(std::floor(x + 0.5F));
    const auto row = static_cast<int>(std::floor(y + 0.5F));
    const bool counts = column >= 0 && column < field.columns && row >= 0 && row < field.rows &&
                        !crop.parts[3].is_white(row, column);
    if (task == Task::stereo) {
      out[0] = counts ? field.disparity(row, column) / p.xx : NAN;
      return;
    }
    const float u = counts ? field.flow(row, column, 0) : NAN;
    const float v = counts ? field.flow(row, column, 1) : NAN;
    const float determinant = p.xx * p.yy - p.xy * p.yx;
    const float new_v = (p.xx * v - p.yx * u) / determinant;
    out[0] = (p.yy * u - p.xy * v) / determinant;
    out[height * width] = new_v;
  }

  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const int64_t sample = row / height;
    const int64_t plane = height * width;
    const int64_t start = row % height * width;
    const Crop& crop = crops[sample];
    const Placement p = crop.placement;
    const auto down = static_cast<float>(row % height);
    const auto x = [&](int64_t i) { return p.xx * static_cast<float>(i) + p.xy * down + p.x0; };
    const auto y = [&](int64_t i) { return p.yx * static_cast<float>(i) + p.yy * down + p.y0; };
    for (int view = 0; view < (task == Task::classes ? 1 : 2); ++view) {
      const Pixels image = crop.parts[view];
      const Lighting light = crop.lights[view];
      for (const int64_t i : lanes) {
        float values[3];
        for (int c = 0; c < 3; ++c) values[c] = light(bilinear(image, x(i), y(i), c), c);
        for (int c = 0; c < 3; ++c) images[view][(3 * sample + c) * plane + start + i] = values[c];
      }
    }
    if (task == Task::classes) {
      if (start == 0 && lanes.leads()) static_cast<int64_t*>(truth)[sample] = crop.label;
      return;
    }
    float* line =
        static_cast<float*>(truth) + (task == Task::flow ? 2 : 1) * sample * plane + start;
    for (const int64_t i : lanes) write_truth(crop, x(i), y(i), line + i);
  }
};

}  // namespace

Batch detail::blank_batch(const Cropping& cropping, int64_t count, Device device) {
  const bool is_pair = cropping.task != Task::classes;
  const Shape images = {count, 3, cropping.height, cropping.width};
  return {zeros(images, {device}), is_pair ? zeros(images, {device}) : Tensor(),
          zeros(truth_shape(cropping.task, images), {device, is_pair ? DType::f32 : DType::i64})};
}

void detail::fill_from_crops(const Batch& batch, Task task, const Crop* crops) {
  const Shape& shape = batch.first.shape();
  launch_rows(
      batch.first.device(), {shape[0] * shape[2], shape[3], 64},
      Augment{task,
              crops,
              shape[2],
              shape[3],
              {batch.first.mutable_data<float>(), mutable_data_or_null<float>(batch.second)},
              batch.truth.mutable_bytes()});
}

Batch augmented(Task task, const Batch& batch, int64_t height, int64_t width, uint64_t seed,
                const AugmentOptions& options) {
  constexpr std::string_view kOp = "augmented";
  require_rank(kOp, "the first image", batch.first, 4, "[N, 3, H, W]");
  const Shape& shape = batch.first.shape();
  require(shape[1] == 3 && shape.numel() > 0, kOp, "images must be [N, 3, H, W], got ", shape);
  const bool is_pair = task != Task::classes;
  require(!is_pair || (batch.second.defined() && batch.truth.defined()), kOp, task,
          " needs two images and the truth");
  require_shape(kOp, "the second image", batch.second, shape);
  require_shape(kOp, "the truth", batch.truth, truth_shape(task, shape));
  require_same_device(kOp, {batch.first, batch.second, batch.truth});
  require_option(kOp, "height", height, 1);
  require_option(kOp, "width", width, 1);

  const Device device = batch.first.device();
  const Tensor first = unit_range(kOp, detach(batch.first), {device});
  const Tensor second = is_pair ? unit_range(kOp, detach(batch.second), {device}) : Tensor();
  const Tensor truth = converted(is_pair ? batch.truth : Tensor(), TensorOptions{device});
  const Tensor table = empty({shape[0], sizeof(Crop)}, {device, DType::u8});
  auto* crops = static_cast<Crop*>(table.mutable_bytes());
  const Cropping cropping{task, options, height, width};
  launch(device, shape[0],
         DrawCrops{cropping, static_cast<int64_t>(RandomStream::mix(seed)), first.data<float>(),
                   data_or_null<float>(second), data_or_null<float>(truth),
                   static_cast<int>(shape[2]), static_cast<int>(shape[3]), crops});
  Batch result = blank_batch(cropping, shape[0], device);
  fill_from_crops(result, task, crops);
  if (!is_pair) result.truth = batch.truth;
  return result;
}

}  // namespace vt
