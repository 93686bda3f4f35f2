#include <vistape/data/image.h>

#include <vistape/data/raster.h>
#include <vistape/ops/arithmetic.h>
#include <vistape/ops/layout.h>
#include <vistape/ops/unary.h>

#ifndef __clang_analyzer__
#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#endif
#define STBI_WRITE_NO_STDIO
#include <stb_image_write.h>

namespace vt {

Tensor read_image(const Path& path) {
  const detail::Raster raster = detail::decode_raster(path.string(), read_file(path));
  const Tensor planes = permute(raster.samples, {2, 0, 1});
  const Tensor colours = slice(planes, 0, 0, planes.size(0) >= 3 ? 3 : 1);
  return expand(colours / std::max(raster.white, 1), planes.shape().with(0, 3));
}

void write_png(const Path& path, const Tensor& image) {
  require(image.rank() == 3 && (image.size(0) == 1 || image.size(0) == 3), "write_png",
          "the image must be [3, H, W] or [1, H, W], got ", image.shape());
  require(detail::extension_of(path) == ".png", path.string(),
          "pictures are written as PNG, so the name must end in .png");
  detail::require_image_size(path.string(), image.size(2), image.size(1));
  const Tensor levels = round(clamp(to(detach(image), DType::f32), 0, 1) * 255);
  const std::vector<uint8_t> pixels = permute(levels, {1, 2, 0}).to_vector<uint8_t>();
  std::string png;
  const auto append = [](void* text, void* bytes, int count) {
    static_cast<std::string*>(text)->append(static_cast<const char*>(bytes), count);
  };
  const int done = stbi_write_png_to_func(append, &png, static_cast<int>(image.size(2)),
                                          static_cast<int>(image.size(1)),
                                          static_cast<int>(image.size(0)), pixels.data(), 0);
  require(done != 0, path.string(), "cannot be encoded: out of memory");
  write_file(path, png);
}

}  // namespace vt
