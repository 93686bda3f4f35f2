#include <vistape/models/cascade/clues.h>

#include "shell.h"

TEST_SUITE_BEGIN("cascade");

TEST_CASE("the fused local detail is the composed one, which has a gradient") {
  for (const Device device : devices()) {
    const Tensor image = rand({2, 3, 4, 9}, {device, DType::f64, Layout::channels_last});
    const Tensor fused = detail::with_local_detail(image);
    Graph graph;
    const Tensor tracked = clone(image).set_requires_grad();
    const Tensor composed = detail::with_local_detail(tracked);
    CHECK(relative_error(fused, composed) < 1e-12);
    graph.backward(sum(square(composed)));
    CHECK(norm(tracked.grad()).item() > 0);
  }
}

TEST_CASE("contrasts are a field's differences by ring, axis and direction") {
  for (const Device device : devices()) {
    const Tensor clues = detail::contrasts(pixel_grid(19, 19, {device}), 3, DType::f32);
    Values expected;
    for (const double step : {1, 3, 9}) {
      const double a = std::log1p(8 * step) / 2;
      expected.insert(expected.end(), {-a, 0, a, -a, a, -a, 0, a, -a, -a, -a, 0, 0, a, a, a});
    }
    CHECK(relative_error(slice(slice(clues, 2, 9, 10), 3, 9, 10),
                         from_values(expected, {1, 48, 1, 1})) < 1e-6);
  }
}

TEST_CASE("a cascade learns from sparse truth, with every parameter") {
  if (kSanitized) return skip("a large model is slow under the sanitizers");
  for (const std::string name : {"cascade-flow", "cascade-stereo"}) {
    const Device device = devices().back();
    const auto model = make_model(name, device, {{"iterations", 2}});
    Batch batch = synthetic_batch(task_of(name), Generator(4, device), {1, 27, 45, 16});
    batch.truth = where(rand(batch.truth.shape(), {device}) < 0.7, batch.truth, NAN);
    const double before = model->loss(batch).item();
    train(*model, {[&] { return model->loss(batch); }}, {.steps = 12, .lr = 3e-4, .capture = true});
    CHECK(model->loss(batch).item() < before);
    for (const NamedTensor& entry : model->named_tensors())
      CHECK_MESSAGE(norm(entry.tensor.grad()).item() > 0, entry.name);
    CHECK_ERROR(make_model(name, device, {{"iterations", 0}}), name, "iterations");
  }
}

TEST_CASE("the shipped cascades are small, and find a shift of a fifth of the image") {
  const Tensor wide = flow_scenes(Generator(2, {}), {1, 61, 180}).first;
  const Tensor first = slice(wide, 3, 0, 150), second = slice(wide, 3, 30);
  for (const std::string name : {"flow", "stereo"}) {
    CHECK(std::filesystem::file_size("models/pretrained/cascade-" + name + ".safetensors") <=
          5'000'000);
    const auto model = load_model(name, devices().back()).model;
    CHECK(model->info().name == "cascade-" + name);
    const Tensor result = to(model->predict(first, second), Device::cpu());
    const Tensor truth = name == "flow" ? from_values({-30, 0}, {2, 1, 1}) : full({}, 30);
    CHECK(mean(abs(slice(result, -1, 30) - truth)).item() < 0.2);
  }
}
