// Threads read and write beside the model.
#include <iostream>

#include <vistape/data/datasets/tally.h>
#include <vistape/data/pictures.h>

#include "ahead.h"
#include "estimator.h"
#include "footage.h"
#include "outputs.h"

namespace vt::cli {
namespace {

// Holds the caller up only when the disk falls behind, and throws what a write did.
class Behind {
 public:
  void add(std::function<void()> write) {
    wait(workers_.count());
    writes_.push_back(workers_.submit(std::move(write)));
  }
  void wait(int64_t most_left = 0) {
    for (; std::ssize(writes_) > most_left; writes_.pop_front()) writes_.front().get();
  }

 private:
  std::deque<std::future<void>> writes_;
  detail::Workers workers_;
};

}  // namespace

void predict_many(const Model& model, const PredictFlags& flags) {
  const Dataset pairs{model.info().task, "", pairs_in(flags.images, model.info().task)};
  Estimator estimate(model, flags.resize);
  const std::string format = !flags.format.empty() ? flags.format
                             : estimate.is_flow()  ? "flo"
                                                   : "pfm";
  detail::format_for("result." + format, estimate.kind());
  std::vector<Path> outputs, inputs = files_of(pairs);
  for (const Sample& pair : pairs.samples) {
    outputs.push_back(Path(flags.out_dir) / detail::text(pair.name, ".", format));
    outputs.push_back(flags.pictures ? Path(flags.out_dir) / "pictures" / (pair.name + ".png")
                                     : "");
  }
  inputs.insert(inputs.end(), {flags.weights.path, flags.images[0]});
  require_writable(outputs, inputs);

  Ahead images(pairs.size(), [&](int64_t i) {
    return detail::read_stored_pair(pairs.samples[i].first, pairs.samples[i].second);
  });
  Behind writer;
  int64_t failures = 0;
  double full_scale = 1;  // It only grows, so that a video of the pictures does not flicker.
  std::optional<detail::Tally> tally(std::in_place, "pairs done", pairs.size());
  for (int64_t i = 0; i < pairs.size(); tally->show(++i)) {
    Tensor field;
    try {
      field = estimate(images.next());
    } catch (const Error& error) {
      if (std::string_view(error.what()).starts_with("allocate:")) throw;
      detail::warn("no result for " + pairs.samples[i].name, error.what());
      ++failures;
      continue;
    }
    if (flags.pictures) full_scale = std::max(full_scale, largest_magnitude(field));
    writer.add([&, i, field, full_scale] {
      estimate.write(outputs[2 * i], field);
      if (flags.pictures) estimate.draw(outputs[2 * i + 1], field, full_scale);
    });
  }
  writer.wait();
  tally.reset();
  std::cout << "wrote the " << estimate.kind() << " of " << pairs.size() - failures
            << " pair(s) to " << flags.out_dir << '\n';
  require(failures == 0, "predict", failures, " of ", pairs.size(), " pairs have no result");
}

}  // namespace vt::cli
