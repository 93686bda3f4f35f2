#pragma once

#include <vistape/data/synthetic.h>
#include <vistape/tensor/launch.h>

// Procedural surfaces. They are functions of a continuous position with no detail finer than about
// two pixels, so that a moved copy is exact and free of aliasing.
namespace vt::detail {

inline constexpr float kTau = 6.2831853F;

struct Rgb {
  float r, g, b;
  VT_HD Rgb operator+(const Rgb& other) const { return {r + other.r, g + other.g, b + other.b}; }
  VT_HD Rgb operator*(float factor) const { return {r * factor, g * factor, b * factor}; }

  /// A grey level between `low` and `high`, with a tint of up to `tint` on each channel.
  VT_HD static Rgb draw(RandomStream& random, float low, float high, float tint) {
    const float grey = random.uniform(low, high);
    return {grey + random.uniform(-tint, tint), grey + random.uniform(-tint, tint),
            grey + random.uniform(-tint, tint)};
  }
};

VT_HD bool chance(RandomStream& random, float share) { return random.uniform() < share; }

VT_HD float log_uniform(RandomStream& random, float low, float high) {
  return low * std::exp(random.uniform() * std::log(high / low));
}

/// How much of a pixel a shape covers, given the pixel's distance outside it.
VT_HD float coverage(float distance) { return clamped(0.5F - distance * 0.8F, 0.0F, 1.0F); }

VT_HD uint32_t cell_hash(int x, int y, uint32_t seed) {
  uint32_t bits =
      static_cast<uint32_t>(x) * 0x9E3779B1U + static_cast<uint32_t>(y) * 0x85EBCA77U + seed;
  bits = (bits ^ bits >> 15) * 0x2C1B3C6DU;
  bits = (bits ^ bits >> 13) * 0x297A2D39U;
  return bits ^ bits >> 16;
}

/// One of a hash's four bytes, from -1 to 1.
VT_HD float hash_byte(uint32_t bits, int byte) {
  return static_cast<float>(static_cast<int>(bits >> 8 * byte & 255U)) / 127.5F - 1;
}

/// Smooth noise from -1 to 1, with a new value at each whole coordinate.
VT_HD float value_noise(float x, float y, uint32_t seed) {
  const float left = std::floor(x);
  const float top = std::floor(y);
  const auto eased = [](float t) { return t * t * (3 - 2 * t); };
  const auto corner = [&](int i, int j) {
    return hash_byte(cell_hash(static_cast<int>(left) + i, static_cast<int>(top) + j, seed), 0);
  };
  const float across = eased(x - left);
  const float upper = corner(0, 0) + across * (corner(1, 0) - corner(0, 0));
  const float lower = corner(0, 1) + across * (corner(1, 1) - corner(0, 1));
  return upper + eased(y - top) * (lower - upper);
}

/// 1/f noise over a base colour, under dead leaves, stripes or neither.
struct Texture {
  enum class Pattern { none, leaves, stripes };

  Pattern pattern;
  uint32_t seed;
  Rgb base, grain, marks;
  float cosine, sine, stretch;
  float finest, growth;  // The first octave's cell, and the gain of each coarser one.
  float period, sharpness;

  VT_HD static Texture draw(RandomStream& random, float most_contrast) {
    Texture t = {};
    const float kind = random.uniform();
    t.pattern = kind < 0.35F ? Pattern::leaves : kind < 0.5F ? Pattern::stripes : Pattern::none;
    t.seed = static_cast<uint32_t>(random.bits());
    t.base = Rgb::draw(random, 0.15F, 0.8F, random.uniform(0, 0.3F));
    t.finest = log_uniform(random, 1.7F, 5);
    t.growth = random.uniform(0.8F, 1.9F);
    const bool nearly_flat = kind > 0.85F;
    const float contrast = most_contrast * (nearly_flat ? log_uniform(random, 0.02F, 0.1F)
                                                        : log_uniform(random, 0.1F, 1));
    t.grain = Rgb::draw(random, 0.6F, 1, 0.4F) * (contrast / (1 + t.growth * t.growth));
    // One draw to an expression: compilers differ in which operand they evaluate first.
    const float boldness = most_contrast * log_uniform(random, 0.1F, 1);
    t.marks = Rgb::draw(random, 0.6F, 1, 0.4F) * boldness;
    const float angle = random.uniform(0, kTau);
    t.cosine = std::cos(angle);
    t.sine = std::sin(angle);
    t.stretch = chance(random, 0.3F) ? random.uniform(0.15F, 1) : 1;
    t.period = log_uniform(random, 5, 30);
    t.sharpness = random.uniform(1, t.period / 5);
    return t;
  }

  VT_HD Rgb at(float x, float y) const {
    const float u = (cosine * x + sine * y) * stretch;
    const float v = cosine * y - sine * x;
    float noise = 0;
    float octave = 0;
    float frequency = 1 / finest;
    float gain = 1;
    for (uint32_t i = 0; i < 4; ++i, frequency *= 0.4F, gain *= growth) {
      octave = value_noise(u * frequency, v * frequency, seed + i);
      noise += gain * octave;
    }
    const Rgb ground = base + grain * noise;
    if (pattern == Pattern::leaves) return ground + leaves(u, v);
    if (pattern == Pattern::none) return ground;
    return ground + marks * (0.6F * clamped(sharpness * std::sin(kTau * v / period + 2 * octave),
                                            -1.0F, 1.0F));
  }

  // Each grid has a disc or a square in most cells, and finer grids lie on top.
  VT_HD Rgb leaves(float u, float v) const {
    Rgb colour = {};
    float cell = 3 * period;
    for (uint32_t grid = 0; grid < 4 && cell > 4; ++grid, cell *= 0.55F) {
      const float column = std::floor(u / cell);
      const float row = std::floor(v / cell);
      const uint32_t place =
          cell_hash(static_cast<int>(column), static_cast<int>(row), seed + 8 + grid);
      const uint32_t paint = cell_hash(static_cast<int>(place), 1, seed);
      const float radius = (cell / 2 - 0.7F) * (0.6F + 0.4F * hash_byte(place, 0));
      const float play = cell / 2 - 0.7F - radius;
      const float dx = std::abs(u - (column + 0.5F) * cell - play * hash_byte(place, 1));
      const float dy = std::abs(v - (row + 0.5F) * cell - play * hash_byte(place, 2));
      const float cover = coverage(
          (hash_byte(place, 3) > 0.3F ? larger(dx, dy) : std::sqrt(dx * dx + dy * dy)) - radius);
      const Rgb tint =
          Rgb{hash_byte(paint, 1), hash_byte(paint, 2), hash_byte(paint, 3)} * (0.4F * marks.g);
      colour = colour * (1 - cover) + (marks * hash_byte(paint, 0) + tint) * cover;
      const float turned = 0.8F * u + 0.6F * v;
      v = 0.8F * v - 0.6F * u;
      u = turned;
    }
    return colour;
  }
};

void require_scene_options(std::string_view op, const SceneOptions& options);

/// A clean channels-last render as a camera would record it: blurred, with gain, offset and noise,
/// in 256 levels. Views of a sample that share `key` usually share the settings, never the noise.
Tensor photographed(const Tensor& render, const Tensor& key, int view, const SceneOptions& options);

}  // namespace vt::detail
