#include "support.h"

TEST_SUITE_BEGIN("gpu_training");

namespace {

// The main score before and after training on the one batch. It is taken in training mode, since
// running statistics of a single batch say little.
std::pair<double, double> overfit(const Model& model, const Batch& batch,
                                  const TrainOptions& options) {
  const ModeScope scope({Precision::tf32});
  const auto score = [&] {
    return mean_scores(
               score_samples(model.info().task, model(batch.first, batch.second), batch.truth))[0]
        .second;
  };
  const double before = score();
  train(model, {[&] { return model.loss(batch); }}, options);
  const double after = score();
  MESSAGE(model.info().name, ": ", before, " before, ", after, " after");
  return {before, after};
}

}  // namespace

TEST_CASE("flownet-c overfits one batch") {
  for (const Device gpu : gpus()) {
    const Batch batch = flow_scenes(Generator(0, gpu), {2, 128, 192, 48});
    const double error = overfit(FlowNetC(gpu), batch, {.steps = 400, .lr = 2e-4}).second;
    CHECK(error < 0.25 * blind_guess_scores(Task::flow, {batch})[0].second);
  }
}

TEST_CASE("ganet-11 overfits one batch") {
  for (const Device gpu : gpus()) {
    const Batch batch = stereo_scenes(Generator(0, gpu), {1, 96, 144, 48});
    const double error = overfit(GaNet11(gpu, {48}), batch, {.steps = 150, .lr = 2e-3}).second;
    CHECK(error < 0.25 * blind_guess_scores(Task::stereo, {batch})[0].second);
  }
}

TEST_CASE("swin-t overfits one batch") {
  for (const Device gpu : gpus()) {
    const auto [before, after] = overfit(
        SwinT(gpu), shape_images(Generator(0, gpu), {16, 224, 224}), {.steps = 100, .lr = 2e-4});
    CHECK(before < 50);
    CHECK(after == 100);
  }
}

TEST_CASE("each toy model converges in bf16 as it does in f32") {
  for (const Device gpu : gpus()) {
    for (const std::string name : {"flownet-toy", "ganet-toy", "swin-toy"}) {
      const Task task = task_of(name);
      const SceneOptions scenes =
          task == Task::classes ? SceneOptions{64, 32, 32} : SceneOptions{4, 64, 64, 24};
      const auto loss_after = [&](Precision precision, int64_t steps) {
        const ModeScope scope({precision});
        manual_seed(0);
        const auto model = make_model(name, gpu);
        const Generator generator(0, gpu);
        train(*model, {[&] { return model->loss(synthetic_batch(task, generator, scenes)); }},
              {.steps = steps, .lr = 2e-3, .capture = true});
        return model
            ->loss(synthetic_batch(task, Generator(1, gpu),
                                   {16 * scenes.batch, scenes.height, scenes.width, scenes.reach}))
            .item();
      };
      const double start = loss_after(Precision::f32, 1);
      const double exact = loss_after(Precision::f32, 300);
      const double mixed = loss_after(Precision::bf16, 300);
      MESSAGE(name, ": from ", start, " to ", exact, " in f32 and ", mixed, " in bf16");
      CHECK(exact < 0.8 * start);
      CHECK(start - mixed > 0.8 * (start - exact));
    }
  }
}
