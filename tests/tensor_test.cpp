#include "trial.h"

TEST_SUITE_BEGIN("tensor");

TEST_CASE("values survive every dtype, layout and device") {
  const Tensor x = reshape(arange(2 * int64_t{9} * 3 * 4), {2, 9, 3, 4});
  for (const Device device : devices()) {
    for (const DType dtype :
         {DType::u8, DType::i32, DType::i64, DType::bf16, DType::f32, DType::f64}) {
      const Tensor moved = to(x, {device, dtype, Layout::channels_last});
      CHECK(moved.strides() == Shape{108, 1, 36, 9});
      CHECK(values_of(moved) == values_of(x));
      CHECK(values_of(to(moved, Layout::planar)) == values_of(x));
    }
  }
}

TEST_CASE("bf16 rounds to the nearest even, and keeps NaN and infinity") {
  for (const Device device : devices()) {
    const Values rounded =
        values_of(to(from_values({257, 259, 1e39, -0.3F, NAN}, {5}, {device}), DType::bf16));
    CHECK(Values(rounded.begin(), rounded.end() - 1) == Values{256, 260, INFINITY, -0.30078125});
    CHECK(std::isnan(rounded[4]));
  }
}

TEST_CASE("data() is planar unless asked otherwise") {
  const Tensor x = channels_last(reshape(arange(6), {1, 2, 3}));
  CHECK(x.data<float>()[1] == 1);
  CHECK(x.data<float>(Layout::channels_last)[1] == 3);
  CHECK_ERROR(x.mutable_data<float>(), "other layout");
  CHECK_ERROR(x.data<double>(), "f64", "f32");
}

TEST_CASE("elementwise ops keep the layout and promote the dtype") {
  const Tensor x = ones({2, 3, 4}, {.dtype = DType::bf16, .layout = Layout::channels_last});
  CHECK(relu(x * 2).layout() == Layout::channels_last);
  CHECK((ones({3, 1}) + x).layout() == Layout::channels_last);
  CHECK((x * 2.5).dtype() == DType::bf16);
  CHECK((x + ones({1})).dtype() == DType::f32);
  const Tensor labels = from_values<int64_t>({7, int64_t{1} << 40}, {2}, {.dtype = DType::i64});
  CHECK((labels + 1).to_vector<int64_t>() == std::vector<int64_t>{8, (int64_t{1} << 40) + 1});
  CHECK((labels + 1).dtype() == DType::i64);
  CHECK(values_of(labels / 2)[0] == 3.5);
  CHECK(sum(labels > 0).dtype() == DType::i64);
  CHECK(values_of(2 * (labels > 7) - 1) == Values{-1, 1});
  CHECK((full({}, 41) / 41).item() == 1);
}

TEST_CASE("comparisons and logic") {
  for (const Device device : devices()) {
    const Tensor x = from_values({1, 2, 3, NAN}, {4}, {device});
    CHECK(values_of(x < 2) == Values{1, 0, 0, 0});
    CHECK(values_of(x >= 2) == Values{0, 1, 1, 0});
    CHECK(values_of(not_equal(x, 2)) == Values{1, 0, 1, 1});
    CHECK(values_of((x > 1) & (x < 3)) == Values{0, 1, 0, 0});
    CHECK(values_of(equal(x, 1) | logical_not(isfinite(x))) == Values{1, 0, 0, 1});
    CHECK(std::isnan(max(x).item()));
    CHECK(std::isnan(values_of(relu(x))[3]));
  }
}

TEST_CASE("exp and gelu in f32 hold over their whole range") {
  for (const Device device : devices()) {
    const Tensor x = (arange(1750, {device}) - 870) / 10;
    const Tensor exact = to(x, DType::f64);
    CHECK(max(abs(exp(x) / exp(exact) - 1)).item() < 1e-6);
    CHECK(max(abs(gelu(x) - gelu(exact))).item() < 1e-6);
    const Values edges = values_of(exp(from_values({-INFINITY, -200, 200, NAN}, {4}, {device})));
    CHECK(Values(edges.begin(), edges.end() - 1) == Values{0, 0, INFINITY});
    CHECK(std::isnan(edges[3]));
  }
}

TEST_CASE("long sums stay accurate") {
  for (const Device device : devices()) {
    CHECK(sum(ones({3'000'000}, {device, DType::bf16})).item() ==
          doctest::Approx(3e6).epsilon(4e-3));
    CHECK(max(abs(mean(full({100'000, 3}, 0.1, {device}), 0) - 0.1)).item() < 1e-7);
    const Tensor spiked = pad(randn({1, 1, 500'000}, {device}), {1, 0}, {.value = 1e4});
    CHECK(variance(batch_norm(spiked, {}, {}, {}, {})).item() == doctest::Approx(1).epsilon(1e-4));
    const Tensor offset = randn({4096, 2}, {device}) + 1000;
    CHECK(max(abs(variance(batch_norm(offset, {}, {}, {}, {}), 0) - 1)).item() < 1e-3);
  }
}

TEST_CASE("matrix products of awkward sizes equal their definition") {
  for (const Device device : devices()) {
    for (const Shape& size : {Shape{1, 1, 1}, Shape{37, 401, 53}, Shape{130, 5, 17},
                              Shape{3, 200, 150}, Shape{4, 0, 3}}) {
      const Tensor a = randn({2, size[0], size[1]}, {device});
      const Tensor b = randn({2, size[1], size[2]}, {device});
      const Tensor expected = sum(unsqueeze(to(a, DType::f64), 3) * unsqueeze(b, 1), 2);
      CHECK(relative_error(matmul(a, b), expected) < 1e-6);
      CHECK(relative_error(matmul(to(a, DType::f64), transpose(b, 1, 2), {.transpose_b = true}),
                           expected) < 1e-14);
    }
  }
}

TEST_CASE("random numbers repeat with the seed, on either device, and have the right moments") {
  manual_seed(5);
  const Tensor first = randn({20'000});
  CHECK(relative_error(randn({20'000}), first) > 1);
  for (const Device device : devices()) {
    manual_seed(5);
    CHECK(relative_error(randn({20'000}, {device}), first) < 1e-5);
    const Tensor uniform = rand({20'000}, {device, DType::bf16});
    CHECK(all((uniform >= 0) & (uniform < 1)));
    CHECK(mean(uniform).item() == doctest::Approx(0.5).epsilon(0.01));
    CHECK(max(abs(truncated_randn({5000}, 2, {device}))).item() <= 2);
    const Tensor dice = randint({1000}, 6, device);
    CHECK(Values{min(dice).item(), max(dice).item()} == Values{0, 5});
  }
  CHECK(std::abs(mean(first).item()) < 0.03);
  CHECK(variance(first).item() == doctest::Approx(1).epsilon(0.03));
}

TEST_CASE("tensors print readably") {
  CHECK(text(from_values({1, -2.5, NAN, 40}, {2, 2})) ==
        "[[ 1.0000, -2.5000],\n [    nan, 40.0000]]\n(f32[2, 2], cpu)");
  CHECK(text(arange(2000, {.dtype = DType::i64})) ==
        "[   0,    1,    2, ..., 1997, 1998, 1999] (i64[2000], cpu)");
  CHECK(text(full({}, 1e-6).set_requires_grad()) == "1.0000e-06 (f32[], cpu, requires grad)");
  CHECK(text(zeros({0, 3})) == "[]\n(f32[0, 3], cpu)");
}

TEST_CASE("the pool reuses blocks, and fresh ones can be poisoned") {
  for (const Device device : devices()) {
    CHECK(std::isnan(empty({1}, {device}).item()));
    zeros({1000}, {device});
    const MemoryStats before = memory_stats(device);
    zeros({1000}, {device});
    CHECK(memory_stats(device).system_allocations == before.system_allocations);
    CHECK(memory_stats(device).in_use == before.in_use);
    release_cached_memory(device);
    CHECK(memory_stats(device).cached == 0);
  }
}

TEST_CASE("the CPU's pool gives up a large cache only when asked to spare memory") {
  const detail::Override untouched(memory_options().poison, false);
  for (const bool spares : {false, true}) {
    const detail::Override sparing(detail::spares_memory, spares);
    empty({150'000'000});
    const Tensor other = empty({140'000'000});
    CHECK((memory_stats({}).cached == 0) == spares);
    release_cached_memory({});
  }
}

TEST_CASE("running out of memory is an error that a program survives") {
  for (const Device device : devices()) {
    CHECK_ERROR(empty({int64_t{1} << 42}, {device}), "out of memory", "17592186044416 bytes",
                "in use", "free");
    CHECK(sum(ones({5}, {device})).item() == 5);
  }
}

TEST_CASE("bad tensors and devices are refused") {
  CHECK_ERROR(zeros({2, -1}), "negative", "[2, -1]");
  CHECK_ERROR(zeros({1 << 30, 1 << 30, 1 << 30}), "2^63");
  CHECK_ERROR(from_values({1, 2}, {3}), "holds 3", "got 2");
  CHECK_ERROR(zeros({2}).item(), "one element", "[2]");
  CHECK_ERROR(Tensor().shape(), "undefined");
  CHECK_ERROR(Device::parse("gpu"), "cuda:N", "gpu");
  CHECK_ERROR(Device::parse("cuda:99"), cuda_device_count() > 0 ? "cuda:99" : "use the CPU");
}
