#pragma once

#include <vistape/ops/support/op.h>
#include <vistape/ops/support/position.h>

// The separable filters of warp and resample2d, and the taps that they give an output pixel.
namespace vt::detail {

template <class A>
struct Tap {
  int index;  // Along the axis; -1 reads zero.
  A weight, by_position, by_sigma;
};

struct Bilinear {
  static constexpr int kKnownTaps = 2;
  static constexpr bool kReadsZeros = true;
  bool zeros;

  template <class A>
  struct AxisTaps {
    Position<A> at;
    int64_t size;
    bool zeros;
    VT_HD AxisTaps(const Bilinear& filter, Position<A> position, int64_t length, A)
        : at(position), size(length), zeros(filter.zeros) {}
    VT_HD static int count() { return 2; }
    VT_HD Tap<A> operator[](int k) const {
      const int64_t inside = clamped<int64_t>(at.low + k, 0, size - 1);
      const bool reads_zero = zeros && inside != at.low + k;
      return {reads_zero ? -1 : static_cast<int>(inside), k == 0 ? 1 - at.fraction : at.fraction,
              A(2 * k - 1), 0};
    }
  };
};

// kTaps is the kernel size if that is known when compiling, else 0.
template <int kTaps>
struct Gaussian {
  static constexpr int kKnownTaps = kTaps;
  static constexpr bool kReadsZeros = false;
  int taps;
  int64_t dilation;

  // Distances are measured against the nearest tap, so that no weight underflows before it is
  // normalised, and the derivatives do not cancel.
  template <class A>
  struct AxisTaps {
    Gaussian filter;
    Position<A> at;
    int64_t size;
    A per_sigma, precision;
    bool is_sharp;
    A nearest, scale = 0, mean_gap = 0, mean_excess = 0;

    VT_HD AxisTaps(const Gaussian& gaussian, Position<A> position, int64_t length, A sigma)
        : filter(gaussian),
          at(position),
          size(length),
          per_sigma(sigma * sigma < A(1e-30) ? 0 : 1 / sigma),
          precision(per_sigma * per_sigma),
          is_sharp(sigma * sigma < A(1e-30)),
          nearest(2 * at.fraction > A(filter.dilation) ? A(filter.dilation) : 0) {
      A total = 0;
      VT_UNROLL
      for (int k = 0; k < count(); ++k) {
        total += unscaled(k);
        mean_gap += unscaled(k) * gap(k);
        mean_excess += unscaled(k) * excess(k);
      }
      scale = 1 / total;
      mean_gap *= scale;
      mean_excess *= scale;
    }

    VT_HD int count() const { return kTaps > 0 ? kTaps : filter.taps; }
    VT_HD int64_t step(int k) const { return (k + 1 - count() / 2) * filter.dilation; }
    VT_HD A gap(int k) const {
      const int place = k + 1 - count() / 2;
      return A(place) * A(filter.dilation) - nearest;
    }
    VT_HD A excess(int k) const { return gap(k) * (gap(k) + 2 * (nearest - at.fraction)); }

    VT_HD A unscaled(int k) const {
      const A bell = std::exp(excess(k) * precision * A(-0.5));
      return is_sharp && excess(k) > 0 ? 0 : bell;
    }

    VT_HD Tap<A> operator[](int k) const {
      const A weight = unscaled(k) * scale;
      return {static_cast<int>(clamped<int64_t>(at.low + step(k), 0, size - 1)), weight,
              weight * (gap(k) - mean_gap) * precision,
              weight * (excess(k) - mean_excess) * precision * per_sigma};
    }
  };
};

// Works out an axis's taps once, where their number is known when compiling.
template <class A, int kTaps>
struct KnownTaps {
  Tap<A> taps[kTaps];
  template <class AxisTaps>
  VT_HD KnownTaps(const AxisTaps& axis) {
    for (int k = 0; k < kTaps; ++k) taps[k] = axis[k];
  }
  VT_HD static int count() { return kTaps; }
  VT_HD const Tap<A>& operator[](int k) const { return taps[k]; }
};

struct WarpGeometry {
  int64_t height, width, channels, out_height, out_width;
  int64_t flow_channels, flow_channel_stride, flow_pixel_stride;
  double fixed_sigma;
};

template <class A, class Filter>
struct Footprint {
  using AxisTaps = typename Filter::template AxisTaps<A>;
  int64_t image, flow_at;
  std::conditional_t<Filter::kKnownTaps == 0, AxisTaps, KnownTaps<A, Filter::kKnownTaps>> rows,
      columns;

  VT_HD static Footprint of(const WarpGeometry& g, const Filter& filter, const A* flow,
                            int64_t pixel) {
    const int64_t line = pixel / g.out_width;
    const int64_t n = line / g.out_height;
    const int64_t first = n * g.out_height * g.out_width;
    const int64_t at = first * g.flow_channels + (pixel - first) * g.flow_pixel_stride;
    const A sigma = g.flow_channels == 3 ? flow[at + 2 * g.flow_channel_stride] : A(g.fixed_sigma);
    return {n * g.height * g.width * g.channels, at,
            AxisTaps(filter, {line - n * g.out_height, flow[at + g.flow_channel_stride]}, g.height,
                     sigma),
            AxisTaps(filter, {pixel - line * g.out_width, flow[at]}, g.width, sigma)};
  }

  /// Calls visit(row tap, column tap, where the tap's channels start).
  template <class Visit>
  VT_HD void for_each_tap(const WarpGeometry& g, const Visit& visit) const {
    VT_UNROLL
    for (int i = 0; i < rows.count(); ++i) {
      const Tap<A> row = rows[i];
      const int64_t start = image + row.index * g.width * g.channels;
      VT_UNROLL
      for (int j = 0; j < columns.count(); ++j) {
        const Tap<A> column = columns[j];
        if (!Filter::kReadsZeros || (row.index >= 0 && column.index >= 0))
          visit(row, column, start + column.index * g.channels);
      }
    }
  }

  VT_HD bool is_nan() const {
    const A weight = rows[0].weight * columns[0].weight;
    return weight != weight;
  }
};

/// Whether the next function can run, and has the work to make up for its lists.
bool gather_pays(const Tensor& dy, int64_t dilation);
/// Sets dx to the image's gradient, or adds to it. Returns a byte for each output pixel, which is 1
/// if its share is left for the caller to add.
template <class Filter>
Tensor gather_gradient_cuda(const WarpGeometry& g, const Filter& filter, const Tensor& flow,
                            const Tensor& dy, const Tensor& dx, bool adds);

/// Sets y; or with dy, sets dflow and scatters to dx, from the pixels that are left if that is
/// known.
struct WarpTensors {
  Tensor x, flow, y = {}, dy = {}, dx = {}, dflow = {}, is_left = {};
};
template <class Filter>
void sweep_cuda(const WarpGeometry& g, const Filter& filter, const WarpTensors& tensors);

}  // namespace vt::detail
