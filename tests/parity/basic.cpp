#include "parity.h"

TEST_SUITE_BEGIN("gpu_parity");

namespace {

// For ops whose GPU kernels do not change with the reference switch.
void check_against_cpu(const Trial& trial, Device gpu, Precision precision, double tolerance) {
  INFO(trial.inputs[0].shape(), " in ", text(precision));
  const Trial placed = trial.placed(gpu, precision);
  Tensor output_gradient;
  const Inputs actual = placed.run({precision}, output_gradient);
  const Inputs expected = placed.placed({}, Precision::f64).run({Precision::f64}, output_gradient);
  for (size_t i = 0; i < actual.size(); ++i)
    CHECK(relative_error(actual[i], expected[i]) <= tolerance);
}

}  // namespace

TEST_CASE("concat, split and slice at every alignment") {
  for (const Device gpu : gpus()) {
    for (const int axis : {0, 1, 2, 3}) {
      for (const Layout layout : {Layout::planar, Layout::channels_last}) {
        const Shape shape = {2, 3, 5, 4};
        const std::vector<int64_t> sizes = {8, 0, 4, 2, 1, 1, 16, 3, 5};
        Inputs parts;
        for (const int64_t size : sizes)
          parts.push_back(to(randn(shape.with(axis, size)), size == 2 ? Layout::planar : layout));
        const auto shuffled = [=](const Inputs& in) {
          const Inputs pieces = split(concat(in, axis), {7, 0, 1, 8, 2, 2, 4, 16}, axis);
          return slice(concat({pieces.rbegin(), pieces.rend()}, axis), axis, 3, 38);
        };
        for (const Precision precision : {Precision::bf16, Precision::f32, Precision::f64})
          check_against_cpu({shuffled, parts}, gpu, precision, 0);
      }
    }
    const Tensor bytes = to(arange(7, {gpu}), DType::u8);
    CHECK(values_of(concat({bytes, slice(bytes, 0, 5)}, 0)) == Values{0, 1, 2, 3, 4, 5, 6, 5, 6});
  }
}

TEST_CASE("filters, rolls and patches, with short and long rows") {
  const TensorFunction functions[] = {FUNCTION(avg_pool(in[0], 2)),
                                      FUNCTION(avg_pool(in[0], {3, 5}, {{1, 2}, 1, false})),
                                      FUNCTION(adaptive_avg_pool(in[0], {5, 1})),
                                      FUNCTION(max_pool(in[0], 3, {2, 1})),
                                      FUNCTION(resize(in[0], {31, 50}, {Interpolation::cubic})),
                                      FUNCTION(resize(in[0], {7, 24})),
                                      FUNCTION(resize(in[0], {40, 9}, {Interpolation::nearest})),
                                      FUNCTION(roll(in[0], {3, -8, 1}, {2, 3, 1})),
                                      FUNCTION(unfold(in[0], {3, 2}, {{2, 1}, 1, {1, 3}})),
                                      FUNCTION(in[0] * softmax(mean(in[0], 1, true), 2))};
  for (const Device gpu : gpus()) {
    for (const Shape& shape : {Shape{5, 3, 13, 21}, Shape{1, 24, 9, 16}, Shape{2, 264, 6, 11}})
      for (const Layout layout : {Layout::planar, Layout::channels_last})
        for (const TensorFunction& function : functions)
          for (const Precision precision : {Precision::bf16, Precision::f32})
            check_against_cpu({function, {to(randn(shape), layout)}}, gpu, precision,
                              cli::op_tolerance(precision));
  }
}

TEST_CASE("broadcasts and large reductions") {
  for (const Device gpu : gpus()) {
    for (const Shape& shape :
         {Shape{2, 24, 75, 88}, Shape{3, 3, 200, 168}, Shape{2, 5, 171, 157}}) {
      for (const Layout layout : {Layout::planar, Layout::channels_last}) {
        const Tensor x = to(randn(shape, {gpu}) + 1, layout);
        for (const Ints& axes : {Ints{2, 3}, Ints(0), Ints(1), Ints{0, 1, 2, 3}}) {
          const Trial normed = {
              FUNCTION((in[0] - mean(in[0], axes, true)) / (variance(in[0], axes, true) + 1)), {x}};
          for (const Precision precision : {Precision::bf16, Precision::f32})
            check_against_cpu(normed, gpu, precision, cli::op_tolerance(precision));
          CHECK(values_of(max(x, axes)) == values_of(max(to(x, Device()), axes)));
        }
        CHECK(all(equal(to(x > slice(x, 0, 1, 2), Device()),
                        to(x, Device()) > slice(to(x, Device()), 0, 1, 2))));
      }
    }
    check_parity({FUNCTION(sum(in[0], {2, 3})), {channels_last(randn({2, 24, 75, 88}, {gpu}))}},
                 {"reduce"});
  }
}

TEST_CASE("the profiler names a GPU op that had no tuned kernel") {
  for (const Device gpu : gpus()) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      const Tensor x = randn({1, 4, 5, 6}, {gpu, dtype}),
                   filters = randn({1, 75, 5, 6}, x.options());
      const Profiler profiler(gpu);
      lga(x, filters);
      CHECK(has(text(profiler), "lga (no tuned kernel)") == (dtype == DType::f64));
    }
  }
}
