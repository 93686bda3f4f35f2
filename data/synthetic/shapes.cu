#include <vistape/data/synthetic/texture.h>
#include <vistape/ops/layout.h>

namespace vt {
namespace {

using namespace detail;

enum Figure { kDisc, kRing, kTriangle, kSquare, kCross, kCrescent, kFigures };

// Negative inside a figure that fits the unit circle.
VT_HD float distance_to(int64_t figure, float x, float y) {
  const float radius = std::sqrt(x * x + y * y);
  const float far = larger(std::abs(x), std::abs(y));
  const float near = smaller(std::abs(x), std::abs(y));
  if (figure == kDisc) return radius - 0.9F;
  if (figure == kRing) return std::abs(radius - 0.75F) - 0.2F;
  if (figure == kTriangle) return larger(y, 0.866F * std::abs(x) - 0.5F * y) - 0.5F;
  if (figure == kSquare) return far - 0.7F;
  if (figure == kCross) return larger(far - 0.95F, near - 0.25F);
  return larger(radius - 0.95F, 0.8F - std::sqrt((x - 0.55F) * (x - 0.55F) + y * y));
}

struct RenderShape {
  const int64_t* key;  // Null for an icon.
  int64_t* labels;     // Read for an icon, and else written.
  int64_t height, width;
  Rgb* image;
  int64_t first;

  VT_HD void operator()(int64_t sample, Lanes lanes) const {
    const bool plain = key == nullptr;
    const int64_t label =
        plain ? labels[sample] : RandomStream(*key, -1 - first - sample).below(kFigures);
    RandomStream random(plain ? 0 : *key, first + sample);
    const float half = static_cast<float>(smaller(height, width)) / 2;
    const float size = half * (plain ? 0.8F : random.uniform(0.5F, 0.85F));
    const float play = plain ? 0 : half - size;
    const float centre_x = static_cast<float>(width - 1) / 2 + play * random.uniform(-1, 1);
    const float centre_y = static_cast<float>(height - 1) / 2 + play * random.uniform(-1, 1);
    const float angle = plain ? 0 : random.uniform(0, kTau);
    const float cosine = std::cos(angle) / size;
    const float sine = std::sin(angle) / size;
    Texture ground = Texture::draw(random, 0.1F);
    Texture face = Texture::draw(random, 0.1F);
    // One of the two is light and the other dark, so that the outline always shows.
    const bool light_face = chance(random, 0.5F);
    (light_face ? face : ground).base = Rgb::draw(random, 0.6F, 0.85F, 0.2F);
    (light_face ? ground : face).base = Rgb::draw(random, 0.15F, 0.4F, 0.2F);

    for (const int64_t pixel : lanes) {
      const int64_t row = pixel / width;
      const float x = static_cast<float>(pixel - row * width) - centre_x;
      const float y = static_cast<float>(row) - centre_y;
      const float cover =
          coverage(size * distance_to(label, cosine * x + sine * y, cosine * y - sine * x));
      Rgb colour = {};
      if (cover > 0) colour = (plain ? Rgb{1, 1, 1} : face.at(x, y)) * cover;
      if (cover < 1 && !plain) colour = colour + ground.at(x, y) * (1 - cover);
      image[sample * height * width + pixel] = colour;
      if (pixel == 0 && !plain) labels[sample] = label;
    }
  }
};

Tensor render(const Tensor& key, const Tensor& labels, int64_t height, int64_t width,
              int64_t first = 0) {
  Tensor image =
      empty({labels.numel(), 3, height, width}, labels.options(DType::f32, Layout::channels_last));
  launch_grid(
      labels.device(), {labels.numel(), height * width, 128},
      RenderShape{key.defined() ? key.data<int64_t>() : nullptr, labels.mutable_data<int64_t>(),
                  height, width, static_cast<Rgb*>(image.mutable_bytes()), first});
  return image;
}

}  // namespace

std::vector<std::string> shape_names() {
  return {"disc", "ring", "triangle", "square", "cross", "crescent"};
}

Batch shape_images(const Generator& generator, const SceneOptions& options) {
  require_scene_options("shape_images", options);
  const Tensor key = generator.next_key();
  const int64_t first = options.share.first_in(options.batch);
  const Tensor labels = empty({options.share.size_in(options.batch)}, key.options());
  return {photographed(render(key, labels, options.height, options.width, first),
                       generator.next_key(), 0, options),
          {},
          labels};
}

Tensor shape_icons(const Tensor& labels, int64_t height, int64_t width) {
  return render({}, clone(to(labels, DType::i64)), height, width);
}

}  // namespace vt
