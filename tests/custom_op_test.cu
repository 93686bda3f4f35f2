// Users' functors, in a file that vistape_add_ops compiles for both devices.
#include "trial.h"

TEST_SUITE_BEGIN("custom_op");

namespace {

struct Blend {
  template <class T>
  VT_HD T operator()(T a, T b) const {
    return 2 * a + b;
  }
};

// Assumes planar memory, and never asks about layout.
struct FirstTwo {
  const float* x;
  float* y;
  VT_HD void operator()(int64_t i) const { y[i] = x[i]; }
};

struct RowTotals {
  const float* x;
  float* totals;
  VT_HD void operator()(int64_t row, Lanes lanes) const {
    float total = 0;
    for (const int64_t column : lanes) total += x[row * lanes.last + column];
    total = lanes.sum(total);
    if (lanes.leads()) totals[row] = total;
  }
};

struct Histogram {
  const float* x;
  VT_HD void operator()(int64_t row, Lanes lanes, Scatter<float> bins) const {
    for (const int64_t column : lanes)
      bins.add(row / 50 * 3 + column % 3, x[row * lanes.last + column]);
  }
};

}  // namespace

TEST_CASE("map broadcasts, at any length and in every float type") {
  for (const Device device : devices()) {
    for (const DType dtype : {DType::bf16, DType::f32, DType::f64}) {
      for (const int64_t length : {0, 1, 7, 8, 45}) {
        const Tensor a = arange(length, {device, dtype});
        const Tensor b = reshape(arange(3, {device, dtype}), {3, 1});
        CHECK(values_of(map(Blend{}, a, b)) == values_of(2 * a + b));
      }
    }
  }
}

TEST_CASE("a functor that never asks for a layout gets planar") {
  for (const Device device : devices()) {
    const Tensor x = channels_last(reshape(arange(6, {device}), {1, 2, 3}));
    const Tensor y = empty({2}, x.options());
    launch(device, 2, FirstTwo{x.data<float>(), y.mutable_data<float>()});
    CHECK(values_of(y) == Values{0, 1});
  }
}

TEST_CASE("lanes sum rows of any width") {
  for (const Device device : devices()) {
    for (const int64_t width : {1, 2, 3, 8, 35, 1000}) {
      const Tensor x = randn({77, width}, {device});
      const Tensor totals = empty({77}, {device});
      launch_rows(device, {77, width}, RowTotals{x.data<float>(), totals.mutable_data<float>()});
      CHECK(relative_error(totals, sum(to(x, DType::f64), 1)) < 1e-6);
    }
  }
}

TEST_CASE("scatter_add loses nothing, and gives the same bits every time on the CPU") {
  for (const Device device : devices()) {
    const Tensor x = randn({200, 300}, {device});
    const auto histogram = [&] {
      Tensor bins = zeros({4, 3}, {device});
      scatter_add<float>(device, bins, {{200, 300}, 4}, Histogram{x.data<float>()});
      return bins;
    };
    CHECK(relative_error(histogram(), sum(reshape(x, {4, -1, 3}), 1)) < 1e-4);
    if (!device.is_cuda()) CHECK(values_of(histogram()) == values_of(histogram()));
  }
}
