#pragma once

#include <vistape/data/synthetic/outline.h>

// The parts of a scene in 3-D. A surface is painted in the second view's pixels, and the first view
// looks it up through the motion, so any smooth motion is exact and none needs an inverse. Nearness
// is inverse depth, from 0 to about 1; on a plane it is affine in either view's pixels.
namespace vt::detail {

inline constexpr int kRoom = 5;  // The first surfaces: backdrop, floor, ceiling and two walls.
inline constexpr int kSurfaces = 64;
inline constexpr int kLimbed = 4, kLimbs = 16;  // The first objects own the last surfaces.

struct Plane {
  Point slope;
  float offset;
  VT_HD float at(Point p) const { return dot(slope, p) + offset; }
  VT_HD static Plane through(Point p, float value, Point slope) {
    return {slope, value - dot(slope, p)};
  }
};

/// How the camera moves: a turn, which shifts all depths alike, and a step sideways and ahead.
struct Travel {
  Point ahead;  // The vanishing point.
  Motion turn;
  Point sideways;
  float forward;

  VT_HD Point moved(Point p, float nearness) const {
    return ahead + (p - ahead + sideways * nearness) * (1 / larger(1 - forward * nearness, 0.4F)) +
           turn.at(p);
  }
};

struct Shot {
  Travel travel;
  float exposure, gamma;
  float shutter;  // The share of the motion that blurs each view.
};

/// A pattern that cuts holes in a surface, or says where its second paint lies.
struct Stencil {
  enum class Kind { solid, bars, lattice, checks, leaves, twigs, panels };
  Kind kind;
  Point period;
  float share;
  uint32_t seed;

  VT_HD static Stencil draw(RandomStream& random, float how_often) {
    Stencil s = {};
    s.kind = chance(random, how_often) ? static_cast<Kind>(1 + random.below(6)) : Kind::solid;
    s.period.x = log_uniform(random, 7, 70);
    s.period.y = larger(6.0F, s.period.x * log_uniform(random, 0.4F, 2.5F));
    s.share = log_uniform(random, larger(0.05F, 1.5F / smaller(s.period.x, s.period.y)), 0.6F);
    s.seed = static_cast<uint32_t>(random.bits());
    return s;
  }

  VT_HD float cover(Point p) const {
    if (kind == Kind::solid) return 1;
    const Point at = {p.x / period.x, p.y / period.y};
    if (kind == Kind::leaves || kind == Kind::twigs) {
      const float noise =
          value_noise(at.x, at.y, seed) + 0.4F * value_noise(2.3F * at.y, 2.3F * at.x, seed + 1);
      const float scale = smaller(period.x, period.y) / 1.5F;
      return coverage(kind == Kind::leaves ? (noise + 0.3F - share) * scale
                                           : std::abs(noise) * scale - 0.6F - 3 * share);
    }
    if (kind == Kind::checks) {
      const auto wave = [](float t, float length) {
        return 2 * coverage((std::abs(t - std::round(t)) - 0.25F) * length) - 1;
      };
      return 0.5F + 0.5F * wave(at.x, period.x) * wave(at.y, period.y);
    }
    const Point cell = {std::round(at.x), std::round(at.y)};
    const float across = (std::abs(at.x - cell.x) - share / 2) * period.x;
    const float down = (std::abs(at.y - cell.y) - share / 2) * period.y;
    if (kind != Kind::panels) return coverage(kind == Kind::bars ? across : smaller(across, down));
    const uint32_t bits = cell_hash(static_cast<int>(cell.x), static_cast<int>(cell.y), seed);
    const float grown = (0.4F - share / 2) * (0.5F + 0.5F * hash_byte(bits, 1));
    return hash_byte(bits, 0) > 0
               ? 1
               : 1 - coverage(larger(across - grown * period.x, down - grown * period.y));
  }
};

struct Surface {
  Outline outline;
  Stencil holes, markings;
  Plane nearness[2];  // In each view.
  Motion own;
  float flutter;             // Pixels of motion that is not rigid.
  float fold, bulge, bumps;  // Relief, as nearness: a box's edge, a round body or rough ground.
  float grain;               // The size of bumps and patches of light.
  Texture paints[3];         // The last is what it reflects.
  float zoom, foreshortening;
  float facet, gradient, patches, gloss;  // Shading; a gloss slides over the surface.
  float mirror, slide;     // A reflection's strength, and the share of the motion that it lacks.
  float relight, shadows;  // How the second view's light differs.
  bool present;

  /// Relief and flutter can shift its edge.
  VT_HD bool is_near(Point q, float distance) const {
    const Point d = outline.local(q);
    const float margin = distance + 0.3F * outline.breadth + outline.wobble + flutter;
    return std::abs(d.x) < outline.length + margin && std::abs(d.y) < outline.breadth + margin;
  }
  VT_HD float noise(Point q, uint32_t which) const {
    return value_noise(q.x * (1 / grain), q.y * (1 / grain), holes.seed + 2 + which);
  }
  VT_HD float relief(Point q) const {
    if (fold + bulge == 0) return bumps == 0 ? 0 : bumps * noise(q, 0);
    const Point d = outline.local(q), unit = {d.x / outline.length, d.y / outline.breadth};
    return -fold * smaller(std::abs(unit.x), 1.5F) - bulge * smaller(dot(unit, unit), 2.0F);
  }
  /// Where the first view's pixel p goes, if its relief is `raised`.
  VT_HD Point moved(const Travel& travel, Point p, float raised) const {
    return travel.moved(p, nearness[0].at(p) + raised) + own.at(p);
  }
  VT_HD float cover(Point q) const {
    const float inside = outline.cover(q, holes.seed);
    return inside > 0 ? inside * holes.cover(outline.local(q)) : 0;
  }

  /// The colour of its point q, seen at the pixel p.
  VT_HD Rgb colour(Point q, Point p, int view) const {
    const Point d = outline.local(q);
    const Point t = d * (1 / (zoom * (1 + foreshortening * larger(nearness[1].at(q), 0.0F))));
    const float first = markings.cover(t);
    // A reflection lies behind the surface and bends with it. The second paint is then glass.
    const Point behind = q + (p - q) * (slide * (2 - first) * (1 + 0.5F * noise(q, 6)));
    const Point bent =
        mirror == 0 ? q
                    : behind * 0.5F + Point{noise(behind, 7), noise(behind, 8)} * (0.2F * grain);
    const float shares[3] = {first * (1 - mirror / 2), (1 - first) * (1 - mirror),
                             mirror * (2 - first) / 2};
    Rgb paint = {};
    for (int i = 0; i < 3; ++i) {
      const Point at = i == 2 ? bent : t;
      if (shares[i] > 0) paint = paint + paints[i].at(at.x, at.y) * shares[i];
    }
    float light =
        facet * (coverage(d.x) - 0.5F) + gradient * d.y / outline.breadth + patches * noise(q, 3);
    if (view == 1 && shadows != 0)
      light += relight + shadows * clamped(3 * noise(q, 4), -1.0F, 1.0F);
    const float shine = gloss == 0 ? 0 : gloss * larger(noise(q * 0.7F + p * 0.3F, 5), 0.0F);
    return paint * std::exp(light) + Rgb{shine, shine, shine};
  }
};

/// As bytes, for each sample: a Shot, and kSurfaces surfaces.
struct World {
  Tensor shots, surfaces;
};
World drawn_world(const Tensor& key, const SceneFrame& frame);

}  // namespace vt::detail
