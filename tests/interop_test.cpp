#include <thread>

#include "support.h"

#ifdef VISTAPE_WITH_CUDA
#include <vistape/tensor/cuda.h>
#endif

TEST_SUITE_BEGIN("interop");

TEST_CASE("wrap keeps its owner until the tape has let go") {
  auto mine = std::make_shared<std::vector<float>>(std::vector<float>{2, 3});
  const std::weak_ptr<void> watch = mine;
  const Tensor x = leaf({1, 1});
  Graph graph;
  const Tensor loss = sum(x * wrap(mine->data(), {2}, {}, mine));
  mine.reset();
  CHECK(!watch.expired());
  graph.backward(loss);
  CHECK(values_of(x.grad()) == Values{2, 3});
  CHECK(watch.expired());
}

TEST_CASE("vjp's backward runs later on another thread, once, and leaves grad() alone") {
  for (const Device device : devices()) {
    const Inputs inputs = {
        leaf({1, 2}, device), detach(leaf({3, 4}, device)), leaf({5}, device), {}};
    const Graph outer;
    const Vjp pass = vjp([](const Inputs& in) { return in[0] * in[0] * in[1]; }, inputs);
    CHECK(outer.size() == 0);
    CHECK(!pass.output.requires_grad());
    CHECK(values_of(pass.output) == Values{3, 16});
    const Tensor dy = from_values({1, 10}, {2}, {device});
    Inputs gradients;
    std::thread([&] { gradients = pass.backward(dy); }).join();
    REQUIRE(gradients.size() == 4);
    CHECK(values_of(gradients[0]) == Values{6, 160});
    CHECK(!gradients[1].defined());
    CHECK(values_of(gradients[2]) == Values{0});
    CHECK(!gradients[3].defined());
    CHECK(!inputs[0].grad().defined());
    CHECK_ERROR(pass.backward(dy), "vjp", "already");
  }
}

TEST_CASE("vjp of the identity, of one tensor given twice, and of a changed input") {
  const Tensor x = leaf({3});
  const auto product = [](const Inputs& in) { return in[0] * in[1]; };
  CHECK(vjp([](const Inputs& in) { return in[0]; }, {x}).backward(full({1}, 7))[0].item() == 7);
  for (const Tensor& gradient : vjp(product, {x, x}).backward(ones({1})))
    CHECK(gradient.item() == 3);
  CHECK_ERROR(vjp(product, {x, x}).backward(ones({2})), "shape");
  const Vjp pass = vjp(product, {x, x});
  x.fill(4);
  CHECK_ERROR(pass.backward(ones({1})), "changed after the forward pass");
}

TEST_CASE("a caller's allocator serves every tensor, and gets each block back") {
  int living = 0;
  const auto allocate = [&](int64_t bytes) {
    ++living;
    return std::shared_ptr<void>(operator new(bytes), [&](void* block) {
      --living;
      operator delete(block);
    });
  };
  const Tensor image = randn({1, 3, 5, 6}).set_requires_grad();
  const Tensor flow = randn({1, 2, 5, 6});
  const auto gradient = [&] {
    const Vjp pass = vjp([](const Inputs& in) { return warp(in[0], in[1]); }, {image, flow});
    return pass.backward(pass.output)[0];
  };
  const Values expected = values_of(gradient());
  const int64_t from_pool = memory_stats({}).handed_out;
  {
    const CallerScope scope({}, {.allocate = allocate});
    const Tensor result = gradient();
    CHECK(living == 1);
    CHECK(values_of(result) == expected);
  }
  CHECK(living == 0);
  CHECK(memory_stats({}).handed_out == from_pool);
  const CallerScope failing({}, {.allocate = [](int64_t) { return nullptr; }});
  CHECK_ERROR(zeros({1}), "CallerScope", "not null");
}

TEST_CASE("a caller's memory need be aligned to only 16 bytes") {
  for (const Device device : devices()) {
    const Tensor arena = empty({16 << 20}, {device, DType::u8});
    for (const int64_t size : {8, 64, 256}) {
      for (const Precision precision : {Precision::tf32, Precision::bf16}) {
        const ModeScope scope({.precision = precision});
        // Small whole numbers, whose sums are exact in any order.
        const Tensor x = to(randint({size, size}, 2, device), DType::f32),
                     bias = ones({size}, {device});
        const Values expected = values_of(linear(x, x, bias));
        auto* next = static_cast<char*>(arena.mutable_bytes()) + 16;
        const auto allocate = [&](int64_t bytes) {
          return std::shared_ptr<void>(std::exchange(next, next + (bytes / 256 + 1) * 256),
                                       [](void*) {});
        };
        const CallerScope caller(device, {.allocate = allocate});
        CHECK(values_of(linear(x, x, bias)) == expected);
      }
    }
  }
}

#ifdef VISTAPE_WITH_CUDA
TEST_CASE("work on a caller's stream is in order with ours") {
  for (const Device gpu : gpus()) {
    cudaStream_t ours = cuda_stream(gpu);
    cudaStream_t side = nullptr;
    check_cuda(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking), "test");
    for (cudaStream_t theirs : {side, cudaStream_t{}}) {
      const Tensor mean_of_all = full({2048, 2048}, 1.0 / 2048, {gpu});
      Tensor x = ones({2048, 2048}, {gpu});
      for (int turn = 0; turn < 8; ++turn) {
        x = matmul(x, mean_of_all) + 1;
        const CallerScope scope(gpu, {.stream = theirs});
        CHECK(cuda_stream(gpu) == (theirs != nullptr ? theirs : cudaStreamLegacy));
        x = matmul(x, mean_of_all) + 1;
      }
      CHECK(cuda_stream(gpu) == ours);
      CHECK(all(equal(x, 17)));
    }
    cudaStreamDestroy(side);
  }
}
#endif
