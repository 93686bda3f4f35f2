#include <vistape/data/synthetic/texture.h>
#include <vistape/ops/checks.h>
#include <vistape/ops/unary.h>

namespace vt::detail {
namespace {

struct Settings {
  float blur, noise, offset;
  Rgb gain;
  bool is_grey;
  float uneven, mottle, speck;  // Vignetting, and noise in specks, as demosaicing leaves.
  uint32_t seed;

  VT_HD Settings(int64_t key, int64_t sample, int view, bool is_varied) {
    RandomStream random(key, -1 - sample);
    blur = larger(0.0F, random.uniform(-0.2F, 0.3F));
    noise = log_uniform(random, 0.001F, 0.025F);
    gain = Rgb::draw(random, 0.7F, 1.25F, 0.08F);
    offset = random.uniform(-0.08F, 0.08F);
    RandomStream kind(~key, sample);
    is_grey = is_varied && chance(kind, 0.2F);
    if (is_varied && chance(kind, 0.2F)) noise = 0;
    if (is_varied && blur == 0) blur = kind.uniform(-0.3F, 0);  // Such cameras sharpen.
    uneven = is_varied && chance(kind, 0.8F) ? log_uniform(kind, 0.005F, 0.1F) : 0;
    mottle = is_varied && chance(kind, 0.3F) ? log_uniform(kind, 0.002F, 0.02F) : 0;
    speck = log_uniform(kind, 1, 4);
    seed = static_cast<uint32_t>(kind.bits());
    if (view == 0 || random.uniform() > 0.3F) return;
    gain = gain + Rgb::draw(random, -0.1F, 0.1F, 0.03F);
    offset += random.uniform(-0.04F, 0.04F);
    blur = clamped(blur + random.uniform(-0.08F, 0.08F), blur < 0 ? -1 : 0.0F, 0.33F);
  }

  // Layer 0 is common to the views, and the others differ.
  VT_HD Rgb flawed(Rgb light, float x, float y, uint32_t view) const {
    const auto cloud = [&](float cell, uint32_t layer) {
      return value_noise(x / cell, y / cell, seed + layer * (1 + 8 * view));
    };
    if (uneven > 0) light = light * (1 + uneven * (2 * cloud(400, 0) + cloud(250, 1)));
    if (mottle == 0) return light;
    const float grey = cloud(speck, 2);
    return light + Rgb{grey + cloud(speck, 3), grey, grey + cloud(speck, 4)} * mottle;
  }
};

struct Photograph {
  const Rgb* render;
  Rgb* photo;
  const int64_t* key;
  int64_t height, width;
  int view;
  int64_t first_row;  // In the whole batch.
  bool is_varied;

  VT_HD void operator()(int64_t row, Lanes lanes) const {
    const Settings settings(*key, (first_row + row) / height, view, is_varied);
    const int64_t y = row % height;
    const Rgb* rows[3] = {render + (y > 0 ? row - 1 : row) * width, render + row * width,
                          render + (y + 1 < height ? row + 1 : row) * width};
    const auto blurred = [&](const Rgb& before, const Rgb& centre, const Rgb& after) {
      return centre * (1 - 2 * settings.blur) + (before + after) * settings.blur;
    };
    const auto column = [&](int64_t x) { return blurred(rows[0][x], rows[1][x], rows[2][x]); };
    for (const int64_t x : lanes) {
      const Rgb light = settings.flawed(
          blurred(column(larger<int64_t>(x - 1, 0)), column(x), column(smaller(x + 1, width - 1))),
          static_cast<float>(x), static_cast<float>(y), view);
      const uint64_t bits = RandomStream(*key, 2 * ((first_row + row) * width + x) + view).bits();
      const auto level = [&](float value, int channel) {
        const float noise = hash_byte(static_cast<uint32_t>(bits), channel) +
                            hash_byte(static_cast<uint32_t>(bits >> 32), channel);
        return std::floor(clamped(value + settings.offset + settings.noise * noise, 0.0F, 1.0F) *
                              255 +
                          0.5F) /
               255;
      };
      Rgb& pixel = photo[row * width + x];
      pixel = {level(light.r * settings.gain.r, 0), level(light.g * settings.gain.g, 1),
               level(light.b * settings.gain.b, 2)};
      if (settings.is_grey) pixel.r = pixel.b = pixel.g;
    }
  }
};

}  // namespace

void require_scene_options(std::string_view op, const SceneOptions& options) {
  require_option(op, "batch", options.batch, 1);
  require_option(op, "height", options.height, 1);
  require_option(op, "width", options.width, 1);
  require(options.reach > 0 && options.reach <= 4096, op,
          "reach must be over 0 and at most 4096, got ", options.reach);
}

Tensor photographed(const Tensor& render, const Tensor& key, int view,
                    const SceneOptions& options) {
  if (!options.camera_effects) return clamp(render, 0, 1);
  Tensor photo = empty(render.shape(), render.options(Layout::channels_last));
  launch_rows(
      render.device(), {render.size(0) * options.height, options.width, 32},
      Photograph{static_cast<const Rgb*>(render.bytes()), static_cast<Rgb*>(photo.mutable_bytes()),
                 key.data<int64_t>(), options.height, options.width, view,
                 options.share.first_in(options.batch) * options.height, options.in_3d});
  return photo;
}

}  // namespace vt::detail
