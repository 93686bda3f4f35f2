// Several threads at once.
#include "trial.h"

TEST_SUITE_BEGIN("threads");

TEST_CASE("threads that predict at once each get the result of the call alone") {
  for (const Device device : devices()) {
    const GaNetToy net(device, {16});
    const Batch batch = stereo_scenes(Generator(0, device), {1, 24, 32, 16});
    const auto predicted = [&] {
      const ModeScope scope({Precision::f32});
      return net.predict(batch.first, batch.second);
    };
    const Tensor alone = predicted();
    const TensorFile before = host_copy(weights_of(net));
    std::vector<double> errors(3);
    on_threads(3, [&](int i) {
      for (int call = 0; call < 5; ++call) errors[i] += relative_error(predicted(), alone);
    });
    for (const double error : errors) CHECK(error < 1e-4);
    CHECK(net.is_training());
    for (const auto& [name, tensor] : weights_of(net).tensors)
      CHECK(values_of(tensor) == values_of(before.tensors.at(name)));
  }
}

TEST_CASE("four threads with a Predictor each, beside one that trains, equal their results alone") {
  for (const Device device : devices()) {
    const int calls = device.is_cuda() ? 48 : 4;
    const int64_t side = device.is_cuda() ? 64 : 16;
    const auto predicted = [&](int camera) {
      const std::unique_ptr<Model> model =
          make_model(camera % 2 == 0 ? "flownet-toy" : "ganet-toy", device);
      // Two kept sizes for three that come, so that there are captures until the end.
      Predictor predictor(*model, 2);
      Values all_results;
      for (int call = 0; call < calls; ++call) {
        const Shape shape = {1, 3, side, side * (1 + (camera + call / 4) % 3)};
        const Tensor first = rand(shape), second = rand(shape);
        const Values result = values_of(predictor(first, second));
        all_results.insert(all_results.end(), result.begin(), result.end());
      }
      return all_results;
    };
    const auto trained = [&] {
      const FlowNetToy net(device);
      const Generator scenes(0, device);
      AdamW optimizer(net.parameters());
      Values losses;
      for (int round = 0; round < calls / 4; ++round) {
        CapturedStep step(device, [&] {
          optimizer.zero_grad();
          Graph graph;
          const Tensor loss = net.loss(flow_scenes(scenes, {2, 2 * side, 2 * side}));
          graph.backward(loss);
          optimizer.step();
          return detach(loss);
        });
        for (int call = 0; call < 3; ++call) losses.push_back(step().item());
      }
      return losses;
    };
    const auto run = [&](int i) -> Values {
      const ModeScope scope({.precision = fastest_precision(device), .deterministic = true});
      manual_seed(i);
      try {
        return i < 4 ? predicted(i) : trained();
      } catch (const Error& error) {
        FAIL_CHECK(error.what());
        return {};
      }
    };
    std::vector<Values> together(5);
    on_threads(5, [&](int i) { together[i] = run(i); });
    for (int i = 0; i < 5; ++i) CHECK_MESSAGE((together[i] == run(i)), "thread ", i);
  }
}

TEST_CASE("threads launch one kernel with different amounts of shared memory") {
  for (const Device gpu : gpus()) {
    std::vector<double> errors(4);
    on_threads(4, [&](int i) {
      const Tensor a = randn({1, 32 << i, 24, 32}, {gpu});
      const auto costs = [&] { return correlation(a, a, {4 + 5 * i, 1, 4 + 5 * i, 1, 1}); };
      const Tensor first = costs();
      for (int call = 0; call < 200; ++call) errors[i] += relative_error(costs(), first);
    });
    CHECK(errors == Values(4, 0));
  }
}

TEST_CASE("a bad index is thrown on the thread that gave it, in a captured step too") {
  for (const Device device : devices()) {
    const Tensor x = arange(3, {device});
    std::atomic<int> thrown[4] = {};
    on_threads(4, [&](int thread) {
      const Tensor index = full({1}, thread % 2 == 0 ? 1 : 7, {device, DType::i64});
      const auto work = [&] { return take(x, 0, index); };
      CapturedStep step(device, work);
      for (int call = 0; call < 50; ++call) {
        try {
          (thread < 2 ? work() : step()).item();
        } catch (const Error&) {
          ++thrown[thread];
        }
      }
    });
    for (int thread = 0; thread < 4; ++thread) CHECK(thrown[thread] == thread % 2 * 50);
  }
}
