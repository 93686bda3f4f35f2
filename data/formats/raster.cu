#include <vistape/data/formats/raster.h>
#include <vistape/tensor/backend/copy.h>

namespace vt::detail {
namespace {

struct DecodePlanes {
  Meaning meaning;
  Pixels in, invalid;
  float* planes;

  VT_HD float truth(int64_t y, int64_t x, int plane) const {
    if (invalid.is_white(y, x)) return NAN;
    if (meaning == Meaning::flow) return in.flow(y, x, plane);
    if (meaning == Meaning::disparity) return in.disparity(y, x);
    return 4 * in.level(y, x, 0) + in.level(y, x, 1) / 64 + in.level(y, x, 2) / 16384;
  }
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const auto plane = static_cast<int>(row / in.rows);
    const int64_t y = row % in.rows;
    for (const int64_t x : lanes)
      planes[row * in.columns + x] =
          meaning == Meaning::colours ? in.level(y, x, plane) / in.unit : truth(y, x, plane);
  }
};

}  // namespace

Raster Raster::of(const Shape& shape, int white, std::shared_ptr<void> samples) {
  const int bytes = white == 0 ? 4 : white > 255 ? 2 : 1;
  if (!samples) samples = std::shared_ptr<char[]>(new char[shape.numel() * bytes]);
  const auto size = [&](int axis) { return static_cast<int>(shape[axis]); };
  const Pixels pixels{samples.get(),
                      0,
                      shape[1] * shape[2],
                      shape[2],
                      1,
                      size(0),
                      size(1),
                      size(2),
                      bytes,
                      static_cast<float>(std::max(white, 1))};
  return {pixels, white, false, std::move(samples)};
}

Raster Raster::copy_of(const Shape& shape, int white, const void* first) {
  Raster raster = of(shape, white);
  std::memcpy(raster.samples.get(), first, raster.size_in_bytes());
  return raster;
}

Raster Raster::copy_of(const Tensor& array) {
  const bool is_bytes = array.dtype() == DType::u8;
  return copy_of(array.shape(), is_bytes ? 255 : 0,
                 converted(array, {.dtype = is_bytes ? DType::u8 : DType::f32}).bytes());
}

Tensor Raster::decoded(Meaning meaning, Device device, const Pixels& invalid) const {
  const Tensor there =
      converted(wrap(samples.get(), {size_in_bytes()}, {.dtype = DType::u8}), {device, DType::u8});
  Pixels in = *this;
  in.data = there.bytes();
  const int count = meaning == Meaning::colours ? 3 : meaning == Meaning::flow ? 2 : 1;
  Tensor planes = empty({count, rows, columns}, {device});
  launch_rows(device, {count * rows, columns, 4},
              DecodePlanes{meaning, in, invalid, planes.mutable_data<float>()});
  return planes;
}

bool Raster::is_grey() const {
  for (int64_t x = 0; channels >= 3 && x < int64_t{rows} * columns; ++x)  // As one long row.
    for (const int colour : {1, 2})
      if (std::abs(stored(0, x, colour) - stored(0, x, 0)) > 0) return false;
  return true;
}

}  // namespace vt::detail
