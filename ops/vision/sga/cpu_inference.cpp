// Inference on the CPU. The reference walks a line once for each channel, through a volume far
// larger than the cache. Here a line's channels go together, and only two pixels' paths are kept.
#include <cmath>

#include <vistape/ops/support/op.h>
#include <vistape/ops/vision/sga/scan.h>

namespace vt::detail {
namespace {

struct WalkLine {
  SgaScan scan;
  const float *x, *guide;
  float* y;

  void operator()(int64_t line) const {
    const int64_t n = line / scan.lines, channels = scan.channels;
    std::vector<float> before(scan.depth * channels), path(before.size()), peaks(channels);
    for (int64_t step = 0; step < scan.steps; ++step, before.swap(path)) {
      const int64_t pixel =
          scan.first + line % scan.lines * scan.line_stride + step * scan.step_stride;
      const float* w = guide + n * kSgaWeights * scan.plane + pixel;
      std::copy_n(before.begin(), channels, peaks.begin());
      for (int64_t d = 1; d < scan.depth; ++d)
        for (int64_t c = 0; c < channels; ++c)
          peaks[c] = larger(peaks[c], before[d * channels + c]);

      for (int64_t d = 0; d < scan.depth; ++d) {
        const int64_t at = (n * scan.depth + d) * scan.plane + pixel;
        const auto earlier = [&](int64_t e) {
          return step > 0 && e >= 0 && e < scan.depth ? &before[e * channels] : x + at;
        };
        const float* terms[kSgaWeights] = {x + at, earlier(d), earlier(d - 1), earlier(d + 1),
                                           step > 0 ? peaks.data() : x + at};
        float* __restrict here = &path[d * channels];
        for (int64_t c = 0; c < channels; ++c) {
          float total = 0;
          for (int k = 0; k < kSgaWeights; ++k) total += w[k * scan.plane + c] * terms[k][c];
          here[c] = total;
        }
        for (int64_t c = 0; c < channels; ++c)
          y[at + c] = std::isnan(here[c]) ? here[c] : larger(y[at + c], here[c]);
      }
    }
  }
};

}  // namespace

Tensor sga_inference_on_cpu(const Tensor& x, const SgaGuides& guides) {
  Tensor y = full(x.shape(), -INFINITY, x.options(kNhwc));
  for (int direction = 0; direction < 4; ++direction) {
    const SgaScan scan = SgaScan::of(x.shape(), direction);
    launch(x.device(), scan.batch * scan.lines,
           WalkLine{scan, x.data<float>(kNhwc), guides[direction].data<float>(kNhwc),
                    y.mutable_data<float>(kNhwc)},
           8 * scan.steps * scan.depth * scan.channels);
  }
  return y;
}

}  // namespace vt::detail
