// Draws what a scene in 3-D holds, and how the camera moves through it.
#include <vistape/data/synthetic/world.h>

namespace vt::detail {
namespace {

// What all surfaces of a sample share.
struct Scene : Shot, SceneFrame {
  float size;  // About the largest motion or disparity.
  Plane room[kRoom];
  int objects;
  bool drives, is_blank;    // A blank scene is a still view of a bare wall, or of the sky.
  float shiny;              // The share of objects that reflect.
  float largest;            // The objects' radius.
  float restless, darting;  // The share of objects that move, and of those that move far.
  float plain, contrast;    // The share of plain surfaces, and the boldness of the others.
  float light;              // How much it differs between the views.
  float sameness;           // How near all colours are to the tone.
  float alike;              // The share of objects that have one of two paints.
  Rgb tone;

  VT_HD static Scene draw(RandomStream random, const SceneFrame& frame) {
    Scene s = {};
    static_cast<SceneFrame&>(s) = frame;
    // The frame is a crop of a wider view, so the vanishing point can lie outside it.
    s.travel.ahead = s.middle + Point{s.half.x * random.uniform(-1.8F, 1.8F),
                                      s.half.y * random.uniform(-1.6F, 0.8F)};
    s.restless = frame.stereo || chance(random, 0.2F) ? 0 : random.uniform(0.1F, 1);
    s.darting = chance(random, 0.5F) ? random.uniform(0, 0.6F) : 0;
    s.is_blank = chance(random, frame.stereo ? 0.03F : 0.06F);
    frame.stereo ? s.draw_baseline(random) : s.draw_travel(random);
    s.draw_room(random);
    s.objects = static_cast<int>(s.is_blank || chance(random, 0.08F)
                                     ? log_uniform(random, 0.5F, 12)
                                     : log_uniform(random, 12, kSurfaces - kLimbs - kRoom + 1));
    s.shiny = !frame.relit ? 0 : chance(random, 0.3F) ? (frame.stereo ? 0.7F : 0.4F) : 0.03F;
    s.largest = std::sqrt(s.half.x * s.half.y) * log_uniform(random, 0.5F, s.drives ? 1 : 2);
    const bool is_bare = chance(random, frame.stereo ? 0.3F : 0.15F);
    s.plain = is_bare ? random.uniform(0.3F, 0.7F) : random.uniform(0, 0.25F);
    s.contrast = log_uniform(random, 0.2F, 0.6F);
    s.light = frame.relit && chance(random, frame.stereo ? 0.35F : 0.2F)
                  ? log_uniform(random, 0.03F, 0.5F)
                  : 0;
    s.exposure = chance(random, 0.25F) ? log_uniform(random, 0.4F, 2) : 1;
    s.gamma = chance(random, 0.5F) ? log_uniform(random, 0.7F, 2.2F) : 1;
    s.shutter =
        frame.relit && !frame.stereo && chance(random, 0.15F) ? random.uniform(0.1F, 0.5F) : 0;
    s.sameness = chance(random, 0.4F) ? random.uniform(0.3F, 0.9F) : 0;
    if (s.is_blank) {
      s.plain = s.sameness = 1;
      s.contrast *= random.uniform(0, 0.3F);
    }
    s.tone = Rgb::draw(random, 0.2F, 0.8F, 0.12F);
    s.alike = chance(random, 0.4F) ? random.uniform(0.2F, 0.9F) : 0;
    return s;
  }

  VT_HD void draw_baseline(RandomStream& random) {
    const float deepest = smaller(reach, larger(0.8F * middle.x, 32.0F));
    const float pace = random.uniform();
    size = deepest * std::pow(smaller(8 / deepest, 1.0F), pace * std::sqrt(pace));
    travel.sideways = {is_blank ? 0 : -size, 0};
    // Real pairs are not rectified exactly.
    const float slip = relit && chance(random, 0.7F) ? log_uniform(random, 0.1F, 1.5F) : 0;
    const Point drop = {0, slip * random.uniform(-1, 1)};
    travel.turn =
        Motion::around(middle, drop, 0, 0, slip / half.x * random.uniform(-0.7F, 0.7F), 0);
  }

  VT_HD void draw_travel(RandomStream& random) {
    const float kind = random.uniform();
    drives = kind < 0.35F;
    const bool stands = kind > 0.87F || is_blank;
    size = reach * log_uniform(random, drives ? 0.15F : 0.012F, drives ? 1.2F : 0.7F);
    if (stands) return;
    travel.sideways =
        Point{random.normal(), 0.6F * random.normal()} * (size * (drives ? 0.05F : 0.4F));
    travel.forward = smaller(size / 350, 0.45F) *
                     (drives ? (kind < 0.05F ? -1 : 1) : random.uniform(-0.4F, 0.4F));
    const float pan = chance(random, 0.7F) ? size * random.uniform() * (drives ? 0.15F : 0.6F) : 0;
    const float roll = smaller(pan / half.x, 0.15F) * random.uniform(-0.6F, 0.6F);
    const float zoom = smaller(pan / half.x, 0.15F) * random.uniform(-0.4F, 0.4F);
    Point shift = Point{random.normal(), 0.6F * random.normal()} * pan;
    if (!drives && chance(random, 0.2F))  // A jerk moves the view by a good part of its size.
      shift = Point{middle.x * random.uniform(-1, 1), middle.y * random.uniform(-1, 1)} *
              smaller(0.75F, 1.2F * reach / larger(middle.x, middle.y));
    travel.turn = Motion::around(middle, shift, zoom, -roll, roll, zoom);
  }

  // Each side of the room runs off towards the vanishing point.
  VT_HD void draw_room(RandomStream& random) {
    const float far = chance(random, 0.3F) ? random.uniform(0, 0.08F)
                                           : random.uniform(0.05F, stereo ? 0.9F : 0.6F);
    const Point lean = towards(random.uniform(0, kTau));
    room[0] = Plane::through(middle, far, lean * (far * random.uniform() / extent(lean)));
    const float roll = 0.08F * random.normal();
    for (int side = 1; side < kRoom; ++side) {
      const float quarters[kRoom] = {0, 1, 3, 0, 2};
      const Point out = towards(roll + kTau / 4 * quarters[side]);
      const float run = larger(dot(out, middle - travel.ahead) + extent(out), 100.0F);
      const float rise = smaller(random.uniform(0.4F, 1) / run, (side <= 2 ? 0.6F : 0.4F) / size);
      const bool is_there = chance(random, side == 1   ? (drives ? 0.9F : 0.6F)
                                           : side == 2 ? 0.12F
                                                       : 0.3F);
      room[side] = is_there ? Plane::through(travel.ahead, 0, out * rise) : Plane{{}, -1};
      // A table or a shelf at the frame's edge is seen at a grazing angle.
      if (!stereo || side > 2 || !is_there || !chance(random, 0.2F)) continue;
      const float nearness = random.uniform(0.6F, 1), slope = random.uniform(0.3F, 1.2F) / size;
      room[side] = Plane::through(middle + out * extent(out), nearness, out * slope);
    }
  }

  VT_HD float extent(Point direction) const {
    return std::abs(direction.x) * half.x + std::abs(direction.y) * half.y;
  }
};

struct DrawSurfaces {
  SceneFrame frame;
  const int64_t* key;
  Shot* shots;
  Surface* surfaces;

  // Returns its place in the first view.
  VT_HD Point place_object(RandomStream& random, const Scene& scene, bool is_large,
                           Surface& s) const {
    const Point centre = scene.middle + Point{scene.half.x * random.uniform(-1.1F, 1.1F),
                                              scene.half.y * random.uniform(-1.1F, 1.1F)};
    const float radius = scene.largest * log_uniform(random, is_large ? 0.2F : 0.06F, 1);
    s.outline = Outline::draw(random, centre, radius);
    if (chance(random, 0.4F)) {  // Buildings, poles and furniture stand upright.
      const auto quarters = static_cast<float>(random.below(4));
      s.outline.axis = towards(kTau / 4 * quarters + random.uniform(-0.06F, 0.06F));
    }
    float behind = 0;
    for (const Plane& side : scene.room) behind = clamped(side.at(centre), behind, 0.95F);
    const float gap = random.uniform(), foot = scene.room[1].at(centre + Point{0, 0.6F * radius});
    const bool is_standing = foot > behind && foot < 1 && chance(random, 0.5F);
    const float nearness = is_standing ? foot : behind + (1 - behind) * gap * std::sqrt(gap);
    const float leeway = smaller(smaller(nearness, 1.2F - nearness), 0.35F * radius / scene.size);
    const Point lean = towards(random.uniform(0, kTau));
    s.nearness[0] =
        Plane::through(centre, nearness, lean * (leeway / s.outline.bound * random.uniform()));
    const float depth = smaller(0.3F * leeway, 0.15F * s.outline.breadth / scene.size),
                form = random.uniform();
    (form < 0.3F   ? s.fold
     : form < 0.6F ? s.bulge
                   : s.bumps) = form < 0.75F ? depth * random.uniform(0.2F, 1) : 0;
    s.facet = s.fold > 0 ? random.uniform(-0.6F, 0.6F) : 0;
    s.gradient = random.uniform(-1, 1) * (s.bulge > 0 ? 0.5F : 0.15F);
    s.holes = Stencil::draw(random, radius > 25 ? 0.22F : 0);
    if (s.holes.kind == Stencil::Kind::checks) s.holes.kind = Stencil::Kind::twigs;
    s.grain = larger(radius * random.uniform(0.3F, 1), 12.0F);
    if (chance(random, scene.restless)) {
      const bool darts = chance(random, scene.darting);
      const float pace = darts ? frame.reach * log_uniform(random, 0.1F, 1.1F)
                               : scene.size * log_uniform(random, 0.1F, 1);
      s.own = drift(random, centre, radius, pace, 0.3F);
      s.flutter =
          chance(random, 0.4F) ? smaller(0.3F * pace, 0.1F * s.grain) * random.uniform() : 0;
    }
    return centre;
  }

  VT_HD static void place_side(RandomStream& random, const Scene& scene, int side, Surface& s) {
    s.outline = Outline::everywhere();
    s.outline.axis =
        towards(chance(random, 0.6F) ? random.uniform(-0.06F, 0.06F) : random.uniform(0, kTau));
    s.nearness[0] = scene.room[side];
    s.holes = Stencil::draw(random, 0);
    s.grain = log_uniform(random, 40, 300);
    s.bumps =
        chance(random, 0.25F) ? smaller(0.04F, 0.05F * s.grain / scene.size) * random.uniform() : 0;
    s.foreshortening = side == 0 ? 0 : random.uniform(0, 1.5F);
  }

  // A leg or a branch keeps its body's motion, plane and paint.
  VT_HD static void make_limb(RandomStream random, Surface& s) {
    const Outline body = s.outline;
    const Point root = body.centre + towards(random.uniform(0, kTau)) * (0.5F * body.breadth);
    const Point out =
        chance(random, 0.5F) ? Point{-body.axis.y, body.axis.x} : towards(random.uniform(0, kTau));
    const float length = body.length * random.uniform(0.4F, 1);
    const float breadth = log_uniform(random, 0.8F, 2 + 0.08F * body.length);
    s.outline = {root + out * length, length + breadth + 2, out, length, breadth, 1e9F, 0, 0, {}};
    s.holes.kind = Stencil::Kind::solid;
    s.fold = s.bulge = s.bumps = 0;
  }

  VT_HD void paint(RandomStream& random, const Scene& scene, bool is_side, Surface& s) const {
    const bool reflects = chance(random, is_side ? scene.shiny / 4 : scene.shiny);
    const bool repeats = chance(random, 0.06F);
    const bool is_plain = repeats || chance(random, reflects ? 0.7F : scene.plain);
    const float lit = chance(random, 0.2F) ? log_uniform(random, 0.15F, 3) : 1;
    const float boldness = is_plain ? log_uniform(random, 0.0005F, 0.15F) : 1;
    for (Texture& paint : s.paints) {
      paint = Texture::draw(random, scene.contrast * boldness);
      paint.base = (paint.base * (1 - scene.sameness) + scene.tone * scene.sameness) * lit;
    }
    s.markings = Stencil::draw(random, is_plain ? 0.3F : 0.5F);
    if (repeats) {
      s.markings.kind = static_cast<Stencil::Kind>(1 + random.below(3));
      s.paints[0].base = s.paints[1].base * random.uniform(0.05F, 0.7F);
    }
    // Doors, signs and pictures: a plain part lies flush with a patterned one, and is no hole.
    if (!is_plain && chance(random, 0.25F)) {
      s.paints[random.below(2)] = Texture::draw(random, log_uniform(random, 0.0005F, 0.03F));
      s.markings.period = s.markings.period * log_uniform(random, 1, 6);
    }
    if (reflects) {
      s.paints[2] = Texture::draw(random, 0.9F);
      s.mirror = log_uniform(random, 0.1F, is_side ? 0.3F : 1);
      s.slide = frame.stereo ? random.uniform(0.03F, 0.5F) : log_uniform(random, 0.03F, 0.35F);
      if (chance(random, 0.5F)) s.markings.kind = Stencil::Kind::panels;
      s.markings.period = s.markings.period * 2;
    }
    const float softness = random.uniform();
    s.zoom = 0.75F * std::exp(1.3F * softness * softness);
    s.patches = log_uniform(random, is_plain ? 0.001F : 0.02F, is_plain ? 0.2F : 0.4F);
    if (scene.is_blank) s.patches *= scene.contrast;
    s.gradient *= is_plain ? random.uniform() : 1;
    s.gloss = frame.relit && chance(random, 0.15F) ? log_uniform(random, 0.03F, 0.3F) : 0;
    s.relight = scene.light * random.uniform(-1, 1);
    s.shadows = scene.light * random.uniform(0, 0.7F);
  }

  // Three points fix the plane in the second view.
  VT_HD static void carry_over(const Travel& travel, Point centre, Surface& s) {
    const auto seen = [&](Point p) {
      return s.nearness[0].at(p) / larger(1 - travel.forward * s.nearness[0].at(p), 0.4F);
    };
    const Point right = centre + Point{16, 0}, below = centre + Point{0, 16};
    s.outline.centre = s.moved(travel, centre, 0);
    const Point a = s.moved(travel, right, 0) - s.outline.centre,
                b = s.moved(travel, below, 0) - s.outline.centre;
    const Point slope = Point{b.y, -b.x} * (seen(right) - seen(centre)) +
                        Point{-a.y, a.x} * (seen(below) - seen(centre));
    s.nearness[1] = Plane::through(s.outline.centre, seen(centre),
                                   slope * (1 / larger(a.x * b.y - a.y * b.x, 1.0F)));
  }

  VT_HD void operator()(int64_t index) const {
    const auto number = static_cast<int>(index % kSurfaces);
    const Scene scene = Scene::draw({*key, -1 - frame.first_sample - index / kSurfaces}, frame);
    if (number == 0) shots[index / kSurfaces] = static_cast<const Shot&>(scene);
    const int limb = number - (kSurfaces - kLimbs);
    const int body = limb < 0 ? number : kRoom + limb % kLimbed;
    const int64_t stream = frame.first_sample * kSurfaces + index;
    RandomStream random(*key, stream - number + body);
    Surface s = {};
    s.present = body < kRoom ? dot(scene.room[body].slope, scene.room[body].slope) > 0 || body == 0
                             : body < kRoom + scene.objects;
    if (body < kRoom) place_side(random, scene, body, s);
    const Point centre =
        body < kRoom ? scene.middle : place_object(random, scene, body < kRoom + kLimbed, s);
    carry_over(scene.travel, centre, s);
    // Things of one kind hide each other, with no change of paint to show where.
    RandomStream kind(~*key, stream - number + random.below(2));
    paint(body >= kRoom && chance(random, scene.alike) ? kind : random, scene, body < kRoom, s);
    if (limb >= 0) {
      s.present = s.present && chance(random, 0.5F);
      make_limb({*key, stream}, s);
    }
    surfaces[index] = s;
  }
};

}  // namespace

World drawn_world(const Tensor& key, const SceneFrame& frame) {
  World world{empty({frame.count, sizeof(Shot)}, key.options(DType::u8)),
              empty({frame.count * kSurfaces, sizeof(Surface)}, key.options(DType::u8))};
  launch(key.device(), frame.count * kSurfaces,
         DrawSurfaces{frame, key.data<int64_t>(), static_cast<Shot*>(world.shots.mutable_bytes()),
                      static_cast<Surface*>(world.surfaces.mutable_bytes())},
         1024);
  return world;
}

}  // namespace vt::detail
