#include "trial.h"

TEST_SUITE_BEGIN("models");

namespace {

Batch scenes_for(Task task, Device device, const SceneOptions& options) {
  return synthetic_batch(task, Generator(4, device), options);
}

const std::vector<std::pair<std::string, ModelOptions>> kToys = {
    {"flownet-toy", {{"width", 16}}},
    {"flownet-toy", {{"width", 16}, {"gaussian", 1}, {"deformable", 1}}},
    {"ganet-toy", {{"max_disparity", 16}}},
    {"ganet-toy", {{"max_disparity", 16}, {"aggregation", 0}}},
    {"swin-toy", {}}};

}  // namespace

// Many, since compilers differ in the order of two draws in one call, and some draws are rare.
TEST_CASE("scenes repeat with the seed, on either device") {
  for (const Task task : {Task::flow, Task::stereo, Task::classes}) {
    for (const bool in_3d : {false, true}) {
      const SceneOptions options = {.batch = 48, .height = 40, .width = 50, .in_3d = in_3d};
      const Batch expected = scenes_for(task, {}, options);
      for (const Device device : devices()) {
        const Batch batch = scenes_for(task, device, options);
        CHECK(all((batch.first >= 0) & (batch.first <= 1)));
        CHECK(relative_error(batch.first, expected.first) < 0.01);
      }
    }
  }
  const Generator generator(1, {});
  CHECK(relative_error(flow_scenes(generator).first, flow_scenes(generator).first) > 0.1);
}

TEST_CASE("warping a scene's second image by its truth gives the first, but for occlusions") {
  for (const Device device : devices()) {
    for (const auto& [task, in_3d] : {std::pair(Task::flow, false),
                                      {Task::stereo, false},
                                      {Task::flow, true},
                                      {Task::stereo, true}}) {
      const Batch batch = scenes_for(task, device, {8, 96, 128, 24, false, {}, in_3d});
      CHECK(mean(isfinite(batch.truth)).item() > 0.95);
      Tensor flow = where(isfinite(batch.truth), batch.truth, 0);
      if (task == Task::stereo) {
        CHECK(all((flow >= 0) & (flow <= 24)));
        flow = stack({-flow, flow * 0}, 1);
      }
      const auto mismatched = [&](const Tensor& guess) {
        return mean(mean(abs(warp(batch.second, guess) - batch.first), 1) > 0.02).item();
      };
      CHECK(mismatched(flow) < 0.5 * mismatched(flow * 0));
      CHECK(mismatched(flow) < mismatched(flow + 0.3));
      CHECK(mismatched(flow) < mismatched(flow - 0.3));
    }
  }
}

TEST_CASE("a share of scenes in 3-D is that part of the batch") {
  for (const Task task : {Task::flow, Task::stereo}) {
    const Batch whole = scenes_for(task, {}, {4, 20, 37, 300, true, {}, true});
    const Batch half = scenes_for(task, {}, {4, 20, 37, 300, true, {1, 2}, true});
    CHECK(values_of(half.second) == values_of(slice(whole.second, 0, 2)));
    CHECK(known(half.truth) == known(slice(whole.truth, 0, 2)));
  }
}

TEST_CASE("each toy model is small, reaches all its parameters and learns") {
  for (const Device device : devices()) {
    for (const auto& toy : kToys) {
      INFO(toy.first, " with ", toy.second.size(), " options on ", device);
      CHECK(make_model(toy.first, device)->parameter_count() <= 1'500'000);
      const auto model = make_model(toy.first, device, toy.second);
      const Batch batch = scenes_for(model->info().task, device, {2, 32, 36, 16});
      const double before = model->loss(batch).item();
      train(*model, {[&] { return model->loss(batch); }}, {.steps = 20, .lr = 2e-3});
      CHECK(model->loss(batch).item() < 0.8 * before);
      for (const NamedTensor& entry : model->named_tensors()) {
        if (entry.is_parameter) CHECK_MESSAGE(norm(entry.tensor.grad()).item() > 0, entry.name);
      }
    }
  }
}

TEST_CASE("toy models agree across devices and precisions") {
  for (const auto& toy : kToys) {
    const auto exact = make_model(toy.first, {{}, DType::f64}, toy.second);
    const Batch batch = scenes_for(exact->info().task, {}, {2, 32, 36, 16});
    const double expected = exact->loss(batch).item();
    for (const Device device : devices()) {
      const auto model = make_model(toy.first, device, toy.second);
      load_weights(*model, weights_of(*exact));
      const Batch moved = {to(batch.first, device),
                           batch.second.defined() ? to(batch.second, device) : Tensor(),
                           to(batch.truth, device)};
      for (const Precision precision : {Precision::f32, Precision::bf16}) {
        const ModeScope scope({precision});
        Graph graph;
        const Tensor loss = model->loss(moved);
        graph.backward(loss);
        CHECK(loss.item() ==
              doctest::Approx(expected).epsilon(precision == Precision::f32 ? 1e-4 : 3e-2));
      }
    }
  }
}

TEST_CASE("each model's gradient in tf32 and bf16 points the way of its gradient in f64") {
  for (const std::string& name : model_names()) {
    const Device device = devices().back();
    const ModelOptions options =
        name.starts_with("ganet") ? ModelOptions{{"max_disparity", 24}} : ModelOptions{};
    if (kSanitized && !name.ends_with("toy")) continue;  // Minutes there, and no new code.
    const auto model = make_model(name, device, options);
    const auto exact = make_model(name, {device, DType::f64}, options);
    const Batch batch = scenes_for(model->info().task, device, {2, 48, 96, 24});
    // Fresh, GA-Net has half of its units at the ReLU's kink, and merely rounding the weights turns
    // its gradient in f64 by 70 degrees.
    for (const NamedTensor& entry : model->named_tensors()) {
      if (name.starts_with("ganet") && entry.name.ends_with("bias")) entry.tensor.fill(2);
    }
    load_weights(*exact, weights_of(*model));
    const auto gradient = [&](const Model& net, Precision precision) {
      const ModeScope scope({precision});
      Graph graph;
      graph.backward(net.loss(batch));
      Inputs parts;
      for (const Tensor& weight : net.parameters()) {
        parts.push_back(reshape(to(clone(weight.grad()), DType::f64), {-1}));
        weight.zero_grad();
      }
      return l2_normalize(concat(parts, 0), 0);
    };
    const Tensor expected = gradient(*exact, Precision::f64);
    for (const Precision precision : {Precision::tf32, Precision::bf16}) {
      const double cosine = sum(gradient(*model, precision) * expected).item();
      MESSAGE(name, " in ", text(precision), ": cosine ", cosine);
      CHECK(cosine > (precision == Precision::tf32 ? 0.999 : 0.99));
    }
  }
}

TEST_CASE("images of any size give a result of that size") {
  for (const std::string& name : model_names()) {
    INFO(name);
    const auto model = make_model(
        name, devices().back(),
        name.starts_with("ganet") ? ModelOptions{{"max_disparity", 50}} : ModelOptions{});
    const Task task = model->info().task;
    const Batch batch = scenes_for(task, model->device(), {1, 37, 53});
    const Tensor result = model->predict(batch.first, batch.second);
    CHECK((task == Task::classes ? result.rank() == 2 : result.shape() == batch.truth.shape()));
    CHECK(all(isfinite(result)));
    CHECK(model->is_training());
    if (task == Task::classes) continue;
    CHECK_ERROR(model->predict(batch.first, zeros({1, 3, 37, 54})), name, "[1, 3, 37, 53]",
                "[1, 3, 37, 54]");
    if (!name.ends_with("toy")) continue;
    CHECK(model->predict(ones({1, 3, 1, 1}), ones({1, 3, 1, 1})).size(-1) == 1);
  }
}

TEST_CASE("a Swin block pads maps of 5x5 and 11x14 inside") {
  const SwinBlock block(Device::cpu(), 8, {.heads = 2, .shifted = true});
  for (const Shape& shape : {Shape{1, 5, 5, 8}, Shape{1, 11, 14, 8}})
    CHECK(block(randn(shape)).shape() == shape);
  CHECK(PatchMerging(Device::cpu(), 8)(randn({1, 5, 3, 8})).shape() == Shape{1, 3, 2, 16});
}

TEST_CASE("a deformable layer starts as a plain convolution") {
  for (const int axes : {2, 3}) {
    const DeformConv layer(Device::cpu(), 4, 6, {{.stride = 2, .axes = axes}, 2});
    const Tensor x = randn(Shape{2, 4, 5, 6, 4}.sub(0, 2 + axes));
    CHECK(relative_error(layer(x), layer.plain(x)) < 1e-6);
  }
}

TEST_CASE("a user's own module has names, trains, saves and loads") {
  struct Net : Module {
    Linear hidden, out;
    explicit Net(const Scope& scope)
        : Module(scope), hidden(scope / "hidden", 1, 16), out(scope / "out", 16, 1) {}
    Tensor operator()(const Tensor& x) const { return out(tanh(hidden(x))); }
  };
  const Net net(Device::cpu());
  CHECK(net.named_tensors()[2].name == "out.weight");
  CHECK(net.out.named_tensors()[0].name == "weight");
  const Tensor x = randn({64, 1});
  int checkpoints = 0;
  const TrainStatus last =
      train(net,
            {[&] { return mse_loss(net(x), sin(x)); },
             [&] {
               return Scores{{"training", net.is_training() ? 1 : 0}};
             },
             [&](const TrainStatus& status) { checkpoints += status.is_checkpoint ? 1 : 0; }},
            {.steps = 300, .lr = 0.03, .checkpoints = 3});
  CHECK(mse_loss(net(x), sin(x)).item() < 0.01);
  CHECK(last.step == 300);
  CHECK(last.validation == Scores{{"training", 0}});
  CHECK(checkpoints == 3);

  const Scratch scratch;
  save_safetensors(scratch / "net.safetensors", weights_of(net));
  const Net other(Device::cpu());
  load_weights(other, load_safetensors(scratch / "net.safetensors"));
  CHECK(values_of(other(x)) == values_of(net(x)));
  const Scope root(Device::cpu());
  CHECK_ERROR((Linear(root, 1, 1), Linear(root, 1, 1)), "two tensors are named weight");
}

TEST_CASE("training stops at a NaN loss, names the step, and reports no checkpoint after it") {
  const Linear layer(Device::cpu(), 1, 1);
  int step = 0;
  int64_t last_checkpoint = 0;
  const TrainJob job = {.loss =
                            [&] {
                              return sum(layer(ones({1, 1}))) * (++step < 7 ? 1 : NAN);
                            },
                        .report =
                            [&](const TrainStatus& status) {
                              last_checkpoint =
                                  status.is_checkpoint ? status.step : last_checkpoint;
                            }};
  CHECK_ERROR(train(layer, job, {.steps = 20, .checkpoints = 4}), "nan at step 7");
  CHECK(last_checkpoint == 5);
}

TEST_CASE("progress is one updating line on a terminal, and plain lines elsewhere") {
  const auto printed = [](bool is_terminal, bool is_checkpoint) {
    std::ostringstream out;
    progress_printer(out, 8, is_terminal)({100, 20, 0.25, 0, 1.5, {{"epe", 2}}, is_checkpoint});
    return out.str();
  };
  const std::string line = "step 100  loss 1.5000  val epe 2.000  40 samples/s  1:00 left";
  CHECK(printed(true, false) == "\r\033[K" + line);
  CHECK(printed(false, true) == line + "\n");
  CHECK(printed(false, false).empty());
}

TEST_CASE("saved models come back whole, and the wrong weights change nothing") {
  const Scratch scratch;
  const Path path = scratch / "model.safetensors";
  const GaNetToy saved(devices().back(), {.max_disparity = 20});
  save_model(path, saved);
  const LoadedModel loaded = load_model(path, Device::cpu());
  CHECK(loaded.model->info().options == saved.info().options);
  for (const auto& [name, tensor] : weights_of(saved).tensors) {
    const Values expected = values_of(tensor);
    const Values actual = values_of(weights_of(*loaded.model).tensors.at(name));
    CHECK(actual == expected);
  }
  CHECK(load_model(path, {}, {.options = {{"max_disparity", 100}}})
            .model->info()
            .options.at("max_disparity") == 100);
  CHECK_ERROR(load_model(path, {}, {.model = "swin-toy"}), "ganet-toy", "swin-toy");
  CHECK_ERROR(load_model(path, {}, {.options = {{"depth", 3}}}), "no option depth",
              "max_disparity");
  CHECK_ERROR(make_model("resnet", Device::cpu()), "resnet", "flownet-toy");

  const FlowNetToy narrow(Device::cpu(), {.width = 8});
  const Values before = values_of(narrow.parameters()[0]);
  CHECK_ERROR(load_weights(narrow, weights_of(FlowNetToy(Device::cpu()))), "decoder.0.bias", "[64]",
              "[8]");
  CHECK_ERROR(load_weights(narrow, weights_of(saved)), "has no tensor");
  CHECK(values_of(narrow.parameters()[0]) == before);

  TensorFile foreign;
  for (const auto& [name, tensor] : weights_of(saved).tensors)
    foreign.tensors["module." + name] = tensor;
  foreign.tensors["module.enter.bn.num_batches_tracked"] = zeros({}, {.dtype = DType::i64});
  save_safetensors(path, foreign);
  CHECK_ERROR(load_model(path, {}), "--model");
  CHECK(load_model(path, {}, {.model = "ganet-toy"}).model->info().name == "ganet-toy");
}

TEST_CASE("metrics follow their definitions and leave out what is unknown") {
  const Tensor truth = from_values({10, 100, 10, 10, NAN, NAN, NAN, NAN, NAN, NAN}, {2, 1, 5});
  const Tensor guess = from_values({10.5, 104, 14, 11.5, 0, 0, 0, 0, 0, 0}, {2, 1, 5});
  const std::vector<Scores> samples = score_samples(Task::stereo, guess, truth);
  const Scores expected = {{"epe", 2.5}, {"bad1", 75}, {"bad2", 50}, {"bad3", 50}, {"d1", 25}};
  CHECK(samples[0] == expected);
  CHECK(mean_scores(samples) == expected);
  CHECK(
      score_samples(Task::flow, zeros({1, 2, 1, 2}), from_values({3, 1, 4, 0}, {1, 2, 1, 2}))[0] ==
      Scores{{"epe", 3}, {"fl_all", 50}});
  CHECK(blind_guess_scores(Task::stereo, {{{}, {}, truth}})[0].second == 22.5);
}

TEST_CASE("KITTI's scores pool all pixels, and scores are compared by their main figure") {
  BenchmarkScores benchmarks;
  for (const Values& values : {Values{1, 1, 1}, Values{5, NAN, NAN}}) {
    const Tensor truth = from_values(values, {1, 1, 3}), guess = zeros({1, 1, 3});
    benchmarks.add(Task::stereo, "KITTI 2015", guess, truth,
                   score_samples(Task::stereo, guess, truth)[0]);
  }
  REQUIRE(benchmarks.rows().size() == 1);
  CHECK(benchmarks.rows().at("KITTI 2015, all pixels pooled")[0].second == 2);
  CHECK(scores_beat({{"epe", 1}}, {{"epe", 2}}));
  CHECK(scores_beat({{"accuracy", 2}}, {{"accuracy", 1}}));
  CHECK((scores_beat({{"epe", 9}}, {}) && !scores_beat({{"epe", NAN}}, {{"epe", 9}})));
}

TEST_CASE("each built-in model has a recipe, and a classifier knows its view") {
  for (const std::string& name : model_names()) {
    for (const Device device : devices()) {
      const TrainingRecipe recipe = training_recipe(name, device, true);
      CHECK((recipe.lr > 0 && recipe.muon == name.starts_with("cascade") &&
             recipe.muon == recipe.scenes.in_3d));
      CHECK(recipe.options.contains("max_disparity") == (task_of(name) == Task::stereo));
    }
  }
  CHECK_ERROR(training_recipe("resnet", {}), "resnet", "flownet-toy");
  CHECK_ERROR(make_model("flownet-c", Device::cpu(), {{"width", 8}}), "it has none");
  CHECK((is_pretrained("ganet-toy") && !is_pretrained("swin-t")));
  const Framing view = make_model("swin-toy", Device::cpu(), {{"image_width", 48}})->framing();
  CHECK((view.height == 32 && view.width == 48 && view.share == 1));
  CHECK(FlowNetToy(Device::cpu()).framing().height == 0);
}

TEST_CASE("ganet-toy predicts in the memory of five volumes") {
  const GaNetToy net(Device::cpu(), {.max_disparity = 192, .width = 32});
  const Tensor image = rand({1, 3, 192, 256});
  constexpr int64_t kVolume = int64_t{4} * 16 * 49 * 48 * 64;
  reset_peak_memory({});
  net.predict(image, image);
  CHECK(memory_stats({}).peak - memory_stats({}).in_use < 5 * kVolume);
}
