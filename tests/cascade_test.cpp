#include <vistape/models/cascade/clues.h>

#include "shell.h"

TEST_SUITE_BEGIN("cascade");

namespace {

Tensor view_of(const Tensor& wide, int64_t left, int64_t top) {
  return slice(slice(wide, 3, left, left + 36), 2, top, top + 12);
}

}  // namespace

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
    const Tensor clues = detail::contrasts(pixel_grid(19, 19, {device}), 3, false, DType::f32);
    Values expected;
    for (const double step : {1, 3, 9}) {
      const double a = std::log1p(8 * step) / 2;
      expected.insert(expected.end(), {-a, 0, a, -a, a, -a, 0, a, -a, -a, -a, 0, 0, a, a, a});
    }
    CHECK(relative_error(slice(slice(clues, 2, 9, 10), 3, 9, 10),
                         from_values(expected, {1, 48, 1, 1})) < 1e-6);
  }
}

TEST_CASE("the clues of rest follow the rings, and fade with the motion") {
  for (const Device device : devices()) {
    const Tensor field = from_values({0.0, 0.1, -0.1, 20.0}, {1, 2, 1, 2}, {device});
    const double slight = 2 * std::tanh(0.8) * std::exp(-0.1);
    CHECK(relative_error(slice(detail::contrasts(field, 2, true, DType::f32), 1, 32),
                         from_values({0.0, slight, -slight, 0.0}, {1, 2, 1, 2})) < 1e-6);
  }
}

TEST_CASE("a far shift is taken only if many cells agree, and it is over two cells") {
  for (const Device device : devices()) {
    const Tensor wide = 6 * l2_normalize(randn({2, 64, 16, 50}, {device}), 1);
    const auto found = [&](const Tensor& second) {
      return detail::far_shift(detail::global_matches(view_of(wide, 0, 0), second, false));
    };
    const Tensor expected = from_values({-12, -3, -12, -3}, {2, 2, 1, 1});
    CHECK(relative_error(found(view_of(wide, 12, 3)), expected) < 0.01);
    CHECK(relative_error(found(view_of(wide, 4, 1)), expected / 3) < 0.01);
    CHECK(norm(found(view_of(wide, 1, 1))).item() == 0);
    CHECK(norm(found(randn({2, 64, 12, 36}, {device}))).item() == 0);
    CHECK(norm(found(ones({2, 64, 12, 36}, {device}))).item() == 0);
  }
}

TEST_CASE("only a soft match is drawn towards a near copy") {
  for (const Device device : devices()) {
    // The first cell is at 1 in the second view, and at 3 with a cosine of 0.94.
    const auto view = [&](const Values& cells) {
      return 2 * std::pow(2, 0.25) * from_values(cells, {1, 2, 1, 4}, {device});
    };
    const Tensor first = view({1, 0, 0, 0, 0, 1, 1, 1});
    const Tensor second = view({0, 1, 0, 0.94, 1, 0, 1, 0.34});
    for (const auto& [is_soft, sharpness] : {std::pair(true, 24), {false, 96}}) {
      const Tensor flow = reshape(detail::global_matches(first, second, is_soft), {-1});
      CHECK(slice(flow, 0, 0, 1).item() ==
            doctest::Approx(1 + 2 / (1 + std::exp(0.06 * sharpness))).epsilon(0.01));
    }
  }
}

// The expected values are those of commit 225e836.
TEST_CASE("a cascade that was saved without a revision gives what it gave") {
  const std::map<std::string, Values> expected = {
      {"cascade-flow", {7.748217, 8.460734, 6.886839}},
      {"cascade-stereo", {11.228294, 13.671617, 16.216122}}};
  manual_seed(7);
  const Tensor wide = round(255 * rand({1, 3, 40, 62})) / 255;
  const Tensor first = slice(wide, 3, 0, 56), second = slice(wide, 3, 6);
  for (const auto& [name, values] : expected) {
    TensorFile file = weights_of(*make_model(name, Device::cpu()));
    manual_seed(8);
    for (auto& [key, weight] : file.tensors)
      weight = randn(weight.shape()) / std::sqrt(weight.numel() / weight.size(0) + 50);
    file.metadata = {{"vistape_format", "1"}, {"model", name}, {"options", R"({"iterations":2})"}};
    const Tensor result = model_from_file(name, file, {}).model->predict(first, second);
    const Tensor row = reshape(slice(result, -2, 17, 18), {-1});
    CHECK(relative_error(slice(row, 0, 9, 54, 20), from_values(values, {3})) < 1e-4);
  }
}

TEST_CASE("a cascade learns from sparse truth, with every parameter") {
  if (kSanitized) return skip("a large model is slow under the sanitizers");
  for (const std::string name : {"cascade-flow", "cascade-stereo"}) {
    const Device device = devices().back();
    const auto model = make_model(name, device, {{"iterations", 2}, {"revision", 2}});
    Batch batch = synthetic_batch(task_of(name), Generator(4, device), {1, 27, 45, 16});
    batch.truth = where(rand(batch.truth.shape(), {device}) < 0.7, batch.truth, NAN);
    const double before = model->loss(batch).item();
    train(*model, {[&] { return model->loss(batch); }}, {.steps = 12, .lr = 3e-4, .capture = true});
    CHECK(model->loss(batch).item() < before);
    for (const NamedTensor& entry : model->named_tensors())
      CHECK_MESSAGE(norm(entry.tensor.grad()).item() > 0, entry.name);
    CHECK_ERROR(make_model(name, device, {{"iterations", 0}}), name, "iterations");
    CHECK_ERROR(make_model(name, device, {{"revision", 3}}), name, "revision");
  }
}

TEST_CASE("a cascade is taught the truth of the edge in its padding") {
  for (const std::string name : {"cascade-flow", "cascade-stereo"}) {
    const auto model = make_model(name, Device::cpu(), {{"iterations", 1}, {"revision", 2}});
    const Batch batch = synthetic_batch(task_of(name), Generator(4, {}), {1, 20, 33, 16});
    const Batch padded = {pad_to_multiple(batch.first, 16), pad_to_multiple(batch.second, 16),
                          pad_to_multiple(batch.truth, 16)};
    CHECK(model->loss(batch).item() == doctest::Approx(model->loss(padded).item()));
  }
}

TEST_CASE("on large synthetic scenes, a cascade's step adds small ones") {
  if (kSanitized) return skip("a large model is slow under the sanitizers");
  const Shell user;
  const auto model = load_model("flow", {}).model;
  model->set_training(true);
  for (const int64_t height : {176, 192}) {
    const Generator scenes(2, {});
    const auto loss_on = [&](int64_t batch, int64_t rows, int64_t columns, double reach) {
      return model->loss(flow_scenes(scenes, {batch, rows, columns, reach, true, {}, true})).item();
    };
    double expected = loss_on(1, height, 192, 24);
    if (height == 192) expected += loss_on(4, 48, 180, 96) / 3;
    if (height == 192) expected += loss_on(2, 97, 129, 64) / 3;
    const std::string told = user.succeeds(
        text("train flow --init flow --device cpu --steps 1 --batch 1 --crop ", height, "x192"));
    CHECK(std::stod(told.substr(told.find("loss ") + 5)) ==
          doctest::Approx(expected).epsilon(1e-3));
  }
}

TEST_CASE("a cascade is fine-tuned more gently on narrow data") {
  if (kSanitized) return skip("a large model is slow under the sanitizers");
  const Shell user;
  const std::string tune = "train stereo --init stereo --device cpu --steps 1 --batch 1 --crop 32";
  CHECK(has(user.succeeds(tune), "peak rate 0.0002\n"));
  CHECK(has(user.succeeds(tune + " --self-supervised"), "peak rate 2e-05\n"));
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
