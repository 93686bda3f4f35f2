#include <cmath>

#include <vistape/models/cascade/clues.h>
#include <vistape/ops/ops.h>
#include <vistape/ops/support/op.h>

namespace vt::detail {
namespace {

constexpr double kLeastVariance = 1e-4;  // About a camera's noise.
constexpr double kSureReach = 2;         // In cells: within what the sharpest lookups see.

template <class T>
struct LocalDetail {
  using A = Compute<T>;
  const A* image;
  T* y;
  int height, width;
  VT_HD void operator()(int64_t pixel) const {
    const auto row = static_cast<int>(pixel / width % height),
               column = static_cast<int>(pixel % width);
    const A* own = image + 3 * pixel;
    A sums[3] = {}, squares = 0;
    for (int down = -2; down <= 2; ++down) {
      for (int across = -2; across <= 2; ++across) {
        const int step = (clamped(row + down, 0, height - 1) - row) * width +
                         clamped(column + across, 0, width - 1) - column;
        for (int c = 0; c < 3; ++c) {
          const A lead = own[c] - own[3 * step + c];
          sums[c] += lead;
          squares += lead * lead;
        }
      }
    }
    const A spread = squares - (sums[0] * sums[0] + sums[1] * sums[1] + sums[2] * sums[2]) / 25;
    const A contrast = std::sqrt(spread / 75 + A(kLeastVariance)), scale = 1 / (25 * contrast);
    store(y + 8 * pixel,
          Pack<A, 8>{{3 * own[0] - A(1.5), 3 * own[1] - A(1.5), 3 * own[2] - A(1.5),
                      sums[0] * scale, sums[1] * scale, sums[2] * scale, 8 * contrast, 1}});
  }
};

// The same from ops, for an image that needs a gradient. It would be a tenth of a training step.
Tensor composed_detail(const Tensor& image) {
  const auto blurred = [](const Tensor& x) {
    return avg_pool(pad(x, {2, 2, 2, 2}, {PadMode::replicate}), 5, {.stride = 1});
  };
  const Tensor around = blurred(image);
  const Tensor contrast =
      sqrt(mean(blurred(square(image)) - square(around), 1, true) + kLeastVariance);
  return concat({3 * image - 1.5, (image - around) / contrast, 8 * contrast,
                 ones(contrast.shape(), contrast.options())},
                1);
}

template <class T>
struct Contrasts {
  const Compute<T>* field;
  T* y;
  int height, width, axes, rings, channels;
  VT_HD void operator()(int64_t pixel, Lanes lanes) const {
    const int64_t sample = pixel / width / height;
    const int row = static_cast<int>(pixel / width - sample * height),
              column = static_cast<int>(pixel % width);
    for (const int64_t lane : lanes) {
      const int channel = static_cast<int>(lane), plane = channel / 8, ring = plane / axes;
      if (ring == rings) {
        const Compute<T> own =
            field[((sample * axes + channel % 8) * height + row) * width + column];
        y[pixel * channels + channel] = T(2 * std::tanh(8 * own) * std::exp(-std::abs(own)));
        continue;
      }
      const int place = channel % 8 + channel % 8 / 4, step = ring == 0 ? 1 : 6 * ring - 3;
      const Compute<T>* map = field + (sample * axes + plane % axes) * height * width;
      const int64_t other = int64_t{clamped(row + (place / 3 - 1) * step, 0, height - 1)} * width +
                            clamped(column + (place % 3 - 1) * step, 0, width - 1);
      const Compute<T> difference = map[other] - map[int64_t{row} * width + column];
      y[pixel * channels + channel] =
          T(std::copysign(std::log(1 + 8 * std::abs(difference)), difference) / 2);
    }
  }
};

}  // namespace

Tensor with_local_detail(const Tensor& image) {
  if (image.requires_grad() || mode().reference_kernels) return composed_detail(image);
  const ProfileRange range("local_detail");
  const Tensor pixels = channels_last(image);
  Tensor y = empty(image.shape().with(1, 8),
                   image.options(factor_dtype("local_detail", image, image), kNhwc));
  dispatch_float("local_detail", y.dtype(), [&]<class T>() {
    launch(y.device(), y.numel() / 8,
           LocalDetail<T>{pixels.data<Compute<T>>(kNhwc), y.mutable_data<T>(kNhwc),
                          static_cast<int>(y.size(2)), static_cast<int>(y.size(3))},
           256);
  });
  return y;
}

Tensor contrasts(const Tensor& field, int rings, bool rest, DType dtype) {
  const ProfileRange range("contrasts");
  const auto size = [&](int axis) { return static_cast<int>(field.size(axis)); };
  Tensor y =
      empty(field.shape().with(1, (8 * rings + rest) * field.size(1)), field.options(dtype, kNhwc));
  dispatch_float("contrasts", dtype, [&]<class T>() {
    launch_rows(y.device(), {y.numel() / y.size(1), y.size(1), 32},
                Contrasts<T>{field.data<Compute<T>>(), y.mutable_data<T>(kNhwc), size(2), size(3),
                             size(1), rings, static_cast<int>(y.size(1))});
  });
  return y;
}

// Places are counted from the middle, where bf16 is finest.
static Tensor centred_grid(const Tensor& map) {
  const Tensor grid = pixel_grid(map.size(2), map.size(3), map.options(compute_dtype(map.dtype())));
  return grid - floor(mean(grid, {2, 3}, true));
}

Tensor global_matches(const Tensor& a, const Tensor& b, bool is_soft) {
  const auto tokens = [](const Tensor& x) {
    return reshape(permute(x, {0, 2, 3, 1}), {x.size(0), -1, x.size(1)});
  };
  const Tensor grid = centred_grid(a);
  const double scale = (is_soft ? 6 : 24) / std::sqrt(a.size(1));  // Logits of 24 or 96 cosines.
  const Tensor places = attention(tokens(a), tokens(b), tokens(grid), {.scale = scale});
  return to(reshape(transpose(places, 1, 2), a.shape().with(1, 2)), grid.options()) - grid;
}

Tensor far_shift(const Tensor& matches) {
  // Each cell votes at its flow's place in a map of the same size. Plain cells vote all over it.
  const Tensor ballots = pad(matches, {0, 0, 0, 0, 0, 1}, {.value = 1});
  const Tensor votes =
      reshape(avg_pool(forward_warp(ballots, matches - centred_grid(matches)), 3, {1, 1}),
              {matches.size(0), 3, -1, 1});
  const Tensor place = argmax(slice(votes, 1, 2), 2, true);
  const auto best = split(gather(votes, 2, expand(place, votes.shape().with(2, 1))), {2, 1}, 1);
  const Tensor shift = best[0] / best[1];
  // Of the nine cells' mean: twice what plain cells give, and 8 % of all.
  const double quorum = 2 + 0.08 / 9 * static_cast<double>(votes.size(2));
  return where((best[1] > quorum) & (norm(shift, 1, true) > kSureReach), shift, 0);
}

}  // namespace vt::detail
