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
  Raster raster{static_cast<int>(shape[0]),
                static_cast<int>(shape[1]),
                static_cast<int>(shape[2]),
                white == 0    ? 4
                : white > 255 ? 2
                              : 1,
                white,
                static_cast<float>(std::max(white, 1)),
                std::move(samples)};
  if (!raster.samples) raster.samples = std::shared_ptr<char[]>(new char[raster.size_in_bytes()]);
  return raster;
}

Raster Raster::copy_of(const Tensor& array) {
  const bool is_bytes = array.dtype() == DType::u8;
  Raster raster = of(array.shape(), is_bytes ? 255 : 0);
  const Tensor host = converted(array, {.dtype = is_bytes ? DType::u8 : DType::f32});
  std::memcpy(raster.samples.get(), host.bytes(), raster.size_in_bytes());
  return raster;
}

Pixels Raster::pixels() const {
  return {samples.get(), 0,   int64_t{columns} * channels, channels, 1, rows, columns, channels,
          bytes,         unit};
}

Tensor Raster::decoded(Meaning meaning, Device device, const Pixels& invalid) const {
  const Tensor there =
      converted(wrap(samples.get(), {size_in_bytes()}, {.dtype = DType::u8}), {device, DType::u8});
  Pixels in = pixels();
  in.data = there.bytes();
  const int count = meaning == Meaning::colours ? 3 : meaning == Meaning::flow ? 2 : 1;
  Tensor planes = empty({count, rows, columns}, {device});
  launch_rows(device, {count * rows, columns, 4},
              DecodePlanes{meaning, in, invalid, planes.mutable_data<float>()});
  return planes;
}

bool Raster::is_grey() const {
  const Pixels in = pixels();
  for (int64_t y = 0; y < rows && channels >= 3; ++y) {
    for (int64_t x = 0; x < columns; ++x) {
      for (const int colour : {1, 2})
        if (std::abs(in.stored(y, x, colour) - in.stored(y, x, 0)) > 0) return false;
    }
  }
  return true;
}

}  // namespace vt::detail
