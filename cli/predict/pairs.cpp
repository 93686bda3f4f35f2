#include "pairs.h"

#include <array>
#include <iomanip>
#include <iostream>

namespace vt::cli {
namespace {

// Predicts and writes as the flags say.
struct PairWork {
  const PredictFlags& flags;
  Predictor predictor;
  std::optional<StereoCamera> calibration = {};

  PairWork(const Model& model, const PredictFlags& given) : flags(given), predictor(model) {
    if (!flags.calib.empty())
      calibration =
          read_stereo_camera(flags.calib[0], flags.calib.size() > 1 ? flags.calib[1] : "");
  }

  StereoCamera camera_of(const Tensor& x) const {
    return calibration ? calibration->resized(x.size(-2), x.size(-1))
                       : StereoCamera::centred(flags.focal, flags.baseline, x.size(-2), x.size(-1));
  }

  // Flow [2, H, W] or disparity [H, W], on the CPU.
  Tensor predict(const Batch& pair) {
    const MatchOptions options{flags.resize, camera_of(pair.first).offset(),
                               flags.weights.sets_range(), flags.unchecked};
    return squeeze(predictor.match(pair.first, pair.second, options), 0);
  }

  // A cloud needs the first `image`.
  void write(const Output& output, const Tensor& field, const Tensor& image,
             double full_scale) const {
    const auto& [path, kind] = output;
    if (path.empty()) return;
    const auto depth = [&] {
      return depth_from_disparity(field, camera_of(field), flags.max_depth);
    };
    if (kind == "flow") write_flow(path, field);
    if (kind == "disparity") write_disparity(path, field);
    if (kind == "image") write_image(path, field_picture(field, full_scale));
    if (kind == "depth") write_disparity(path, depth());
    if (kind == "cloud") write_point_cloud(path, depth(), squeeze(image, 0), camera_of(field));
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

// A prediction knows every pixel, where most ground truth does not, and a photo is no field.
bool holds_other_work(const Output& output) try {
  if (!detail::is_file(output.path) || std::filesystem::is_empty(output.path)) return false;
  const Tensor field = output.kind == "flow" ? read_flow(output.path) : read_disparity(output.path);
  return min(isfinite(field)).item() == 0;
} catch (const Error&) {
  return true;
}

}  // namespace

void predict_pair(const Model& model, const PredictFlags& flags,
                  const std::vector<Output>& outputs) {
  const Batch pair = read_pair(flags.images[0], flags.images[1], model.device());
  PairWork work(model, flags);
  const Tensor field = work.predict(pair);
  const Path result = std::filesystem::current_path() / flags.output;
  if (holds_other_work(outputs[0])) set_aside(result.parent_path(), {result});
  for (const Output& output : outputs) work.write(output, field, pair.first, flags.max_flow);
  const bool saves = !(flags.output + flags.picture + flags.depth + flags.cloud).empty();
  std::cout << result_kind(model.info().task) << " of " << field.size(-1) << "x" << field.size(-2)
            << " pixels, up to " << std::fixed << std::setprecision(2) << largest_magnitude(field)
            << " px" << (saves ? "" : "; add -o or --picture to save it") << '\n';
}

void predict_many(const Model& model, const PredictFlags& flags) {
  const Task task = model.info().task;
  PairWork work(model, flags);
  Dataset pairs = open_footage(std::vector<Path>(flags.images.begin(), flags.images.end()), task);
  const std::string format = !flags.format.empty() ? flags.format
                             : task == Task::flow  ? "flo"
                                                   : "pfm";
  const Path folder = flags.out_dir;
  const auto outputs_of = [&](const Sample& pair) {
    std::vector<Output> files = {{folder / text(pair.name, ".", format), result_kind(task)}};
    if (flags.pictures) files.push_back({folder / "pictures" / (pair.name + ".png"), "image"});
    if (flags.depths)
      files.push_back(
          {folder / "depths" / (pair.name + (format == "npy" ? ".npy" : ".pfm")), "depth"});
    if (flags.clouds) files.push_back({folder / "clouds" / (pair.name + ".ply"), "cloud"});
    return files;
  };
  std::vector<Output> outputs;
  for (const Sample& pair : pairs.samples)
    for (const Output& output : outputs_of(pair)) outputs.push_back(output);
  std::vector<Path> inputs = files_of(pairs);
  inputs.insert(inputs.end(), {flags.weights.path, flags.images[0]});
  inputs.insert(inputs.end(), flags.calib.begin(), flags.calib.end());
  const ResultFolder results(folder, outputs, inputs,
                             text(task, std::filesystem::weakly_canonical(flags.images[0])));
  for (Sample& pair : pairs.samples) pair.truth.clear();  // It need not be read.

  int64_t failures = 0;
  const auto report = [&](const Sample& pair, const Error& error) {
    print_warning("no result for " + pair.name, error.what());
    ++failures;
  };
  WriteQueue writes;
  ColourScale colours;
  const ReadOptions reading{.device = model.device(), .on_damage = report};
  pairs.for_each_batch(reading, [&](const Batch& images, const Sample& pair) {
    Tensor field;
    try {
      field = work.predict(images);
    } catch (const Error& error) {
      if (is_out_of_memory(error)) throw;
      report(pair, error);
      return true;
    }
    const double full_scale =
        flags.pictures && flags.max_flow == 0 ? colours.after(field) : flags.max_flow;
    const Tensor image = flags.clouds ? to(images.first, Device::cpu()) : Tensor();
    writes.wait(writes.threads());
    writes.add([&, field, image, full_scale] {
      for (const Output& output : outputs_of(pair)) {
        work.write(output, field, image, full_scale);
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
