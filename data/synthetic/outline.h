#pragma once

#include <functional>

#include <vistape/data/synthetic/texture.h>

// The plane geometry that both kinds of scene are made of.
namespace vt::detail {

inline constexpr int kMostEdges = 6;

struct Point {
  float x, y;
};

VT_HD Point operator+(Point a, Point b) { return {a.x + b.x, a.y + b.y}; }
VT_HD Point operator-(Point a, Point b) { return {a.x - b.x, a.y - b.y}; }
VT_HD Point operator*(Point p, float factor) { return {p.x * factor, p.y * factor}; }
VT_HD float dot(Point a, Point b) { return a.x * b.x + a.y * b.y; }
VT_HD Point towards(float angle) { return {std::cos(angle), std::sin(angle)}; }

/// What the scenes of a batch have in common.
struct SceneFrame {
  int64_t first_sample, count;  // This share of the batch.
  int64_t height, width;
  float reach;
  bool stereo, relit;
  Point middle = {static_cast<float>(width) / 2, static_cast<float>(height) / 2};
  Point half = {larger(middle.x, 96.0F), larger(middle.y, 96.0F)};  // A smaller frame is a crop.

  VT_HD void write_truth(float* truth, int64_t pixel, Point motion) const {
    if (stereo) {
      truth[pixel] = motion.x <= 0 && -motion.x <= reach ? -motion.x : NAN;
    } else {
      truth[2 * pixel] = motion.x;
      truth[2 * pixel + 1] = motion.y;
    }
  }
};

/// Renders a view of each scene of a batch, clean. The first view writes the truth too.
using ViewPainter = std::function<void(int view, Rgb* image, float* truth)>;
ViewPainter world_painter(const Tensor& key, const SceneFrame& frame);

// The displacement of each point, as an affine function of its position.
struct Motion {
  float xx, xy, x0, yx, yy, y0;

  VT_HD Point at(Point p) const { return {xx * p.x + xy * p.y + x0, yx * p.x + yy * p.y + y0}; }

  VT_HD Motion inverse() const {
    const float determinant = (1 + xx) * (1 + yy) - xy * yx;
    const float a = (1 + yy) / determinant;
    const float b = -xy / determinant;
    const float c = -yx / determinant;
    const float d = (1 + xx) / determinant;
    return {a - 1, b, -a * x0 - b * y0, c, d - 1, -c * x0 - d * y0};
  }

  VT_HD static Motion around(Point centre, Point shift, float xx, float xy, float yx, float yy) {
    return {xx, xy, shift.x - xx * centre.x - xy * centre.y,
            yx, yy, shift.y - yx * centre.x - yy * centre.y};
  }
};

/// A shift of about `size` pixels; its turn, zoom and shear move the edge of `radius` less.
VT_HD Motion drift(RandomStream& random, Point centre, float radius, float size,
                   float most_strain = 0.15F) {
  const Point shift = {0.5F * size * random.normal(), 0.5F * size * random.normal()};
  const float strain = smaller(0.5F * size / radius, most_strain) * random.uniform();
  const float zoom = strain * random.uniform(-1, 1);
  const float turn = strain * random.uniform(-1, 1);
  const float squash = strain * random.uniform(-0.5F, 0.5F);
  const float shear = strain * random.uniform(-0.5F, 0.5F);
  return Motion::around(centre, shift, zoom + squash, shear - turn, shear + turn, zoom - squash);
}

struct Outline {
  Point centre;
  float bound;  // Nothing lies farther from the centre.
  Point axis;
  float length, breadth;
  float rim;  // How far the shape reaches inwards before its hole.
  float wobble;
  int edges;
  Point normals[kMostEdges];

  VT_HD static Outline draw(RandomStream& random, Point centre, float radius) {
    Outline o = {};
    o.centre = centre;
    o.axis = towards(random.uniform(0, kTau));
    const bool thin = chance(random, 0.15F);
    o.length = thin ? 1.5F * radius : radius;
    o.breadth = thin ? random.uniform(1, 4) : radius * random.uniform(0.4F, 1);
    o.rim = chance(random, 0.2F) ? 2 + o.breadth * random.uniform(0, 0.5F) : 1e9F;
    o.wobble = chance(random, 0.4F) ? random.uniform(0, 0.4F) * o.breadth : 0;
    o.bound = o.length + o.breadth + 2;
    o.edges = chance(random, 0.4F) ? 0 : 3 + static_cast<int>(random.below(kMostEdges - 2));
    for (int i = 0; i < o.edges; ++i) {
      const float turn = kTau * (static_cast<float>(i) + random.uniform(-0.15F, 0.15F)) /
                         static_cast<float>(o.edges);
      o.normals[i] = {std::cos(turn) / o.length, std::sin(turn) / o.breadth};
    }
    return o;
  }

  VT_HD static Outline everywhere() { return {{0, 0}, 1e6F, {1, 0}, 1e5F, 1e5F, 1e9F, 0, 0, {}}; }

  VT_HD Point local(Point p) const {
    const Point d = p - centre;
    return {dot(axis, d), axis.x * d.y - axis.y * d.x};
  }

  // An ellipse, cut by any edges. Distances are right near the outline, where they matter.
  VT_HD float cover(Point p, uint32_t seed) const {
    if (dot(p - centre, p - centre) > bound * bound) return 0;
    const auto [u, v] = local(p);
    const Point unit = {u / length, v / breadth}, slope = {unit.x / length, unit.y / breadth};
    const float radius = std::sqrt(dot(unit, unit)) + 1e-6F;
    float distance = (radius - 1) * radius / (std::sqrt(dot(slope, slope)) + 1e-9F);
    for (int i = 0; i < edges; ++i) {
      const Point n = normals[i];
      distance = larger(distance, (n.x * u + n.y * v - 0.6F) / std::sqrt(n.x * n.x + n.y * n.y));
    }
    if (wobble > 0) distance += wobble * value_noise(2 * u / length, 2 * v / length, seed);
    return coverage(larger(distance, -distance - rim));
  }
};

}  // namespace vt::detail
