#include "trial.h"

TEST_SUITE_BEGIN("deterministic");

TEST_CASE("every pixel warped to one place gives the same gradient 20 times") {
  for (const Device device : devices()) {
    const Tensor x = expand(arange(64, {device}), {2, 1, 64, 64});
    const Trial trial = {
        FUNCTION(warp(in[0], in[1])),
        {randn({2, 8, 64, 64}, {device}), concat({31.3 - x, 31.7 - transpose(x, 2, 3)}, 1)}};
    Tensor dy = randn({2, 8, 64, 64}, {device});
    const Mode exact = {.precision = Precision::f32, .deterministic = true};
    const Tensor first = trial.run(exact, dy)[1];
    CHECK(relative_error(first, trial.placed(device, Precision::f64).run({Precision::f64}, dy)[1]) <
          1e-6);
    for (int run = 1; run < 20; ++run) CHECK(all(equal(trial.run(exact, dy)[1], first)));
  }
}

TEST_CASE("each op repeats its bits, and agrees with the usual mode") {
  for (const Device device : devices()) {
    for (const Trial& trial : one_of_each_op(device.is_cuda() ? 300 : 3, device)) {
      for (const Precision precision : {Precision::f32, Precision::bf16}) {
        const Trial placed = trial.placed(device, precision);
        Tensor dy;
        const Inputs usual = placed.run({precision}, dy);
        const Inputs first = placed.run({.precision = precision, .deterministic = true}, dy);
        const Inputs second = placed.run({.precision = precision, .deterministic = true}, dy);
        for (size_t i = 0; i < first.size(); ++i) {
          CHECK(all(equal(first[i], second[i])));
          CHECK(relative_error(first[i], usual[i]) <= cli::op_tolerance(precision));
        }
      }
    }
  }
}

TEST_CASE("an exact sum keeps small terms beside large ones, and passes on what is not finite") {
  for (const Device device : devices()) {
    const Trial trial = {
        FUNCTION(take(in[0], 0, in[1])),
        {zeros({3}, {device}), from_values({0, 0, 0, 1, 1, 2}, {6}, {device, DType::i64})}};
    Tensor dy = from_values({0x1p30, 1, -0x1p30, INFINITY, 1, 0x1p-100}, {6}, {device});
    CHECK(values_of(trial.run({.deterministic = true}, dy)[1]) == Values{1, INFINITY, 0x1p-100});
  }
}

TEST_CASE("training repeats its bits") {
  for (const Device device : devices()) {
    for (const std::string name : {"flownet-toy", "ganet-toy", "swin-toy"}) {
      const ModeScope scope({.precision = fastest_precision(device), .deterministic = true});
      const auto trained = [&] {
        manual_seed(0);
        const auto model =
            make_model(name, device,
                       name == "flownet-toy" ? ModelOptions{{"gaussian", 1}, {"deformable", 1}}
                                             : ModelOptions{});
        const Generator scenes(0, device);
        train(*model, {[&] {
          return model->loss(synthetic_batch(model->info().task, scenes, {2, 32, 32}));
        }},
              {.steps = 3});
        return values_of(model->parameters()[0]);
      };
      CHECK_MESSAGE((trained() == trained()), name);
    }
  }
}
