// Two functors: one draws each layer's outline, texture and motion, and one renders a pixel by
// going through the layers that cover it from near to far. A layer is defined in the first view's
// pixels; the second view looks it up through the inverse motion, so the truth is exact.
#include <vistape/data/synthetic/outline.h>

namespace vt {
namespace {

using namespace detail;

constexpr int kMostLayers = 26;  // With the background, which is layer 0.

struct Layer {
  Outline outline;
  Motion forward, backward;
  Texture texture;
  float relight, shading;  // How the second view's light differs: all over, and in patches.
  bool present;
};

struct DrawLayers {
  SceneFrame frame;
  const int64_t* key;
  Layer* layers;

  // A disparity plane that stays between `low` and `high` within `radius` of the centre.
  VT_HD static Motion plane(RandomStream& random, Point centre, float radius, float low,
                            float high) {
    const float middle = random.uniform(low, high);
    const float slant = smaller(middle - low, high - middle) / radius * random.uniform();
    const float direction = random.uniform(0, kTau);
    return Motion::around(centre, {-middle, 0}, clamped(slant * std::cos(direction), -0.25F, 0.25F),
                          clamped(slant * std::sin(direction), -0.4F, 0.4F), 0, 0);
  }

  VT_HD void operator()(int64_t index) const {
    const int64_t depth = index % kMostLayers;
    const Point middle = frame.middle, half = frame.half;
    const float diagonal = std::sqrt(dot(half, half));

    RandomStream scene(*key, -1 - frame.first_sample - index / kMostLayers);
    const int64_t count = 10 + scene.below(kMostLayers - 10);
    const float pace = scene.uniform();
    // A stereo pair seldom uses all of a long range, or more than half of its width.
    const float deepest = smaller(frame.reach, larger(middle.x, 32.0F));
    const float size = frame.stereo ? deepest * std::pow(smaller(12 / deepest, 1.0F), pace * pace)
                                    : frame.reach * (0.02F + 0.6F * pace * pace * pace);
    const Motion ground = frame.stereo
                              ? plane(scene, middle, diagonal, 0, 0.6F * size)
                              : drift(scene, middle, diagonal,
                                      chance(scene, 0.15F) ? 0 : size * scene.uniform(0.3F, 1.3F));

    const bool has_floor = frame.stereo && chance(scene, 0.4F);
    const float light =
        frame.stereo && frame.relit && chance(scene, 0.4F) ? scene.uniform(0, 0.5F) : 0;

    RandomStream random(*key, frame.first_sample * kMostLayers + index);
    Layer& layer = layers[index];
    const Point centre = {middle.x + half.x * random.uniform(-1.1F, 1.1F),
                          middle.y + half.y * random.uniform(-1.1F, 1.1F)};
    const float radius = std::sqrt(half.x * half.y) * log_uniform(random, 0.1F, 0.8F);
    layer.present = depth <= count;
    layer.outline = Outline::draw(random, centre, radius);
    layer.texture = Texture::draw(random, 0.35F);
    if (depth == 0) {
      layer.forward = ground;
    } else if (has_floor && depth == 1) {
      // It fills the frame, and shows where it rises in front of the background.
      const float rise = smaller(size / (middle.y * random.uniform(0.6F, 2)), 0.6F);
      layer.outline = Outline::everywhere();
      layer.forward = Motion::around({middle.x, 2 * middle.y}, {-0.9F * size, 0},
                                     0.1F * size / middle.x * random.uniform(-1, 1), -rise, 0, 0);
    } else if (frame.stereo) {
      const float behind = clamped(-ground.at(centre).x, 0.0F, size);
      layer.forward = plane(random, centre, radius, behind,
                            behind + (size - behind) * std::sqrt(random.uniform()));
    } else {
      const Motion own = drift(random, centre, radius, size * random.uniform());
      layer.forward = {ground.xx + own.xx, ground.xy + own.xy, ground.x0 + own.x0,
                       ground.yx + own.yx, ground.yy + own.yy, ground.y0 + own.y0};
    }
    layer.backward = layer.forward.inverse();
    layer.relight = light * random.uniform(-1, 1);
    layer.shading = light * random.uniform();
  }
};

struct Render {
  SceneFrame frame;
  const Layer* layers;
  Rgb* image;
  float* truth;  // Null for the second view.

  struct Hit {
    int layer;
    float nearness, cover;
    Point source;
  };

  // The nearest layer at p among those not yet `used`. The background is always there, and last.
  VT_HD Hit nearest(const Layer* scene, Point p, uint32_t used) const {
    Hit best = {0, -INFINITY, 1, p};
    for (int i = kMostLayers - 1; i >= 0; --i) {
      const Layer& layer = scene[i];
      if (!layer.present || (used >> i & 1U) != 0) continue;
      const Point source = truth != nullptr ? p : p + layer.backward.at(p);
      const float nearness = frame.stereo ? -layer.forward.at(source).x : static_cast<float>(i);
      if (nearness <= best.nearness) continue;
      const float cover = i == 0 ? 1 : layer.outline.cover(source, layer.texture.seed);
      if (cover > 0) best = {i, nearness, cover, source};
    }
    return best;
  }

  VT_HD void operator()(int64_t pixel) const {
    const int64_t row = pixel / frame.width;
    const Layer* scene = layers + row / frame.height * kMostLayers;
    const Point p = {static_cast<float>(pixel - row * frame.width),
                     static_cast<float>(row % frame.height)};
    Rgb colour = {};
    Point motion = {};
    float uncovered = 1;
    for (uint32_t used = 0; uncovered > 0;) {
      const Hit hit = nearest(scene, p, used);
      const Layer& layer = scene[hit.layer];
      const bool is_relit = truth == nullptr && layer.shading != 0;
      const float patch = is_relit ? value_noise(p.x / 30, p.y / 30, ~layer.texture.seed) : 0;
      const float light = is_relit ? std::exp(layer.relight + layer.shading * patch) : 1;
      colour =
          colour + layer.texture.at(hit.source.x, hit.source.y) * (light * uncovered * hit.cover);
      // The truth belongs to the layer that takes the pixel past half covered.
      if (uncovered > 0.5F) motion = layer.forward.at(p);
      uncovered *= 1 - hit.cover;
      used |= 1U << hit.layer;
    }
    image[pixel] = colour;
    if (truth != nullptr) frame.write_truth(truth, pixel, motion);
  }
};

ViewPainter layer_painter(const Tensor& key, const SceneFrame& frame) {
  const Tensor table = empty({frame.count * kMostLayers, sizeof(Layer)}, key.options(DType::u8));
  launch(key.device(), table.size(0),
         DrawLayers{frame, key.data<int64_t>(), static_cast<Layer*>(table.mutable_bytes())});
  return [=](int view, Rgb* image, float* truth) {
    launch(
        table.device(), frame.count * frame.height * frame.width,
        Render{frame, static_cast<const Layer*>(table.bytes()), image, view == 0 ? truth : nullptr},
        256);
  };
}

Batch scenes(std::string_view op, const Generator& generator, const SceneOptions& options,
             bool stereo) {
  require_scene_options(op, options);
  const Shape shape = {options.share.size_in(options.batch), 3, options.height, options.width};
  const int64_t first = options.share.first_in(options.batch);
  const auto reach = static_cast<float>(options.reach);
  const SceneFrame frame{
      first, shape[0], shape[2], shape[3], reach, stereo, options.camera_effects};
  const ViewPainter paint =
      (options.in_3d ? world_painter : layer_painter)(generator.next_key(), frame);
  const Tensor camera_key = generator.next_key();
  const TensorOptions interleaved{generator.device(), DType::f32, Layout::channels_last};
  const Tensor truth = stereo ? empty(truth_shape(Task::stereo, shape), {generator.device()})
                              : empty(shape.with(1, 2), interleaved);
  const auto view = [&](int index) {
    const Tensor render = empty(shape, interleaved);
    paint(index, static_cast<Rgb*>(render.mutable_bytes()),
          truth.mutable_data<float>(truth.layout()));
    return photographed(render, camera_key, index, options);
  };
  return {view(0), view(1), truth};
}

}  // namespace

Batch flow_scenes(const Generator& generator, const SceneOptions& options) {
  return scenes("flow_scenes", generator, options, false);
}
Batch stereo_scenes(const Generator& generator, const SceneOptions& options) {
  return scenes("stereo_scenes", generator, options, true);
}

}  // namespace vt
