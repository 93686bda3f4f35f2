#include "pairs.h"

#include <array>
#include <iomanip>
#include <iostream>

#include <vistape/data/depth.h>
#include <vistape/data/field.h>
#include <vistape/data/image.h>
#include <vistape/data/pictures.h>
#include <vistape/models/predictor.h>
#include <vistape/ops/ops.h>

#include "outputs.h"

namespace vt::cli {
namespace {

// Gives flow [2, H, W] or disparity [H, W] on the CPU. Warns, once, if disparities pile up at the
// end of the range.
struct CheckedPredictor {
  const Model& model;
  double scale;
  Predictor predictor{model};
  bool has_warned = false;

  Tensor operator()(const Batch& pair) {
    const Tensor field = predictor.at_scale(pair.first, pair.second, scale);
    require(min(isfinite(field)).item() != 0, "predict", "the model's output is not finite");
    if (model.info().task == Task::stereo && !has_warned) check_range(field);
    return to(squeeze(field, 0), Device::cpu());
  }

  void check_range(const Tensor& disparity) {
    const double range = model.info().options.at("max_disparity") / scale;
    const double share = mean(to(disparity > 0.9 * range, DType::f32)).item();
    has_warned = share > 0.02;
    if (!has_warned) return;
    print_warning(
        "predict",
        text(std::round(100 * share), " % of the disparities are near the end of the range, ",
             range,
             " pixels, and nearer things will be wrong; raise --max-disparity, or lower --resize"));
  }
};

// Holds still, so that a video of the pictures does not flicker, unless a field exceeds it or the
// last few fall far short of it, as after a cut.
struct ColourScale {
  double full = 1;
  std::array<double, 5> recent = {};
  size_t count = 0;

  double after(const Tensor& field) {
    const double largest = recent[count++ % recent.size()] = largest_magnitude(field);
    const auto far_short =
        std::count_if(recent.begin(), recent.end(), [&](double value) { return value < full / 2; });
    return full = std::max({largest < full / 2 && far_short > 2 ? 0 : full, largest, 1.0});
  }
};

void write_output(const Output& output, const Tensor& field, double full_scale) {
  if (output.path.empty()) return;
  if (output.kind == "flow") write_flow(output.path, field);
  if (output.kind == "disparity") write_disparity(output.path, field);
  if (output.kind == "image") write_image(output.path, field_picture(field, full_scale));
}

StereoCamera camera_of(const PredictFlags& flags, int64_t height, int64_t width) {
  if (!flags.calib.empty()) return read_stereo_camera(flags.calib, height, width);
  return {flags.focal, flags.baseline, 0, static_cast<double>(width - 1) / 2,
          static_cast<double>(height - 1) / 2};
}

}  // namespace

void predict_pair(const Model& model, const PredictFlags& flags) {
  const Batch pair = read_pair(flags.images[0], flags.images[1], model.device());
  const StereoCamera camera = camera_of(flags, pair.first.size(2), pair.first.size(3));
  const Tensor field = CheckedPredictor{model, flags.resize}(pair);
  write_output({flags.output, result_kind(model.info().task)}, field, 0);
  write_output({flags.picture, "image"}, field, flags.max_flow);
  if (!flags.depth.empty()) write_disparity(flags.depth, depth_from_disparity(field, camera));
  if (!flags.cloud.empty())
    write_point_cloud(flags.cloud, depth_from_disparity(field, camera), squeeze(pair.first, 0),
                      camera);
  const bool saves = !(flags.output + flags.picture + flags.depth + flags.cloud).empty();
  std::cout << result_kind(model.info().task) << " of " << field.size(-1) << "x" << field.size(-2)
            << " pixels, up to " << std::fixed << std::setprecision(2) << largest_magnitude(field)
            << " px" << (saves ? "" : "; add -o or --picture to save it") << '\n';
}

void predict_many(const Model& model, const PredictFlags& flags) {
  const Task task = model.info().task;
  Dataset pairs = open_footage(std::vector<Path>(flags.images.begin(), flags.images.end()), task);
  const std::string format = !flags.format.empty() ? flags.format
                             : task == Task::flow  ? "flo"
                                                   : "pfm";
  const Path folder = flags.out_dir;
  const auto outputs_of = [&](const Sample& pair) {
    std::vector<Output> files = {{folder / text(pair.name, ".", format), result_kind(task)}};
    if (flags.pictures) files.push_back({folder / "pictures" / (pair.name + ".png"), "image"});
    return files;
  };
  std::vector<Output> outputs;
  for (const Sample& pair : pairs.samples)
    for (const Output& output : outputs_of(pair)) outputs.push_back(output);
  std::vector<Path> inputs = files_of(pairs);
  inputs.insert(inputs.end(), {flags.weights.path, flags.images[0]});
  const ResultFolder results(folder, outputs, inputs,
                             text(task, std::filesystem::weakly_canonical(flags.images[0])));
  for (Sample& pair : pairs.samples) pair.truth.clear();  // It need not be read.

  int64_t failures = 0;
  const auto report = [&](const Sample& pair, const Error& error) {
    print_warning("no result for " + pair.name, error.what());
    ++failures;
  };
  CheckedPredictor predict{model, flags.resize};
  WriteQueue writes;
  ColourScale colours;
  const ReadOptions reading{.device = model.device(), .on_damage = report};
  pairs.for_each_batch(reading, [&](const Batch& images, const Sample& pair) {
    Tensor field;
    try {
      field = predict(images);
    } catch (const Error& error) {
      if (is_out_of_memory(error)) throw;
      report(pair, error);
      return true;
    }
    const double full_scale =
        flags.pictures && flags.max_flow == 0 ? colours.after(field) : flags.max_flow;
    writes.wait(writes.threads());
    writes.add([&, field, full_scale] {
      for (const Output& output : outputs_of(pair)) {
        write_output(output, field, full_scale);
        results.note(output.path);
      }
    });
    return true;
  });
  writes.wait();
  std::cout << "wrote the " << result_kind(task) << " of " << pairs.size() - failures
            << " pair(s) to " << flags.out_dir << '\n';
  require(failures == 0, "predict", failures, " of ", pairs.size(), " pairs have no result");
}

}  // namespace vt::cli
