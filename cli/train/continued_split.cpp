#include <iostream>
#include <set>

#include "starting_point.h"

namespace vt::cli {
namespace {

std::pair<Dataset, Dataset> first_split(const Dataset& usable, const SceneOptions& size,
                                        const TrainFlags& flags) {
  const int64_t most = usable.task == Task::classes
                           ? std::clamp<int64_t>((16 << 20) / size.height / size.width, 1, 2000)
                           : 16;
  const int64_t held = flags.validation.value_or(std::min((usable.size() + 15) / 20, most));
  return usable.hold_out(flags.validate.empty() ? held : 0, flags.splits_by_place);
}

std::vector<std::string> split_names(const Dataset& part) {
  std::vector<std::string> names;
  for (const Sample& sample : part.samples) names.push_back(detail::split_name(sample));
  return names;
}

// Fewer samples may be held out than before, but no others, since those have been trained on.
std::pair<Dataset, Dataset> resumed_split(const Dataset& usable, const SceneOptions& size,
                                          const TrainFlags& before, const TrainFlags& flags) {
  std::vector<std::string> names =
      before.held_out ? *before.held_out : split_names(first_split(usable, size, before).second);
  const int64_t wanted = flags.validate.empty() ? flags.validation.value_or(std::ssize(names)) : 0;
  constexpr const char* kCure =
      "; give --validate or --validation 0, or start a new run with --init";
  require(wanted <= std::ssize(names) || flags.validation == before.validation, "--validation",
          "the run has trained on all but ", names.size(), " sample(s)", kCure);
  if (wanted < std::ssize(names)) names.resize(wanted);
  require(names.empty() || before.held_out || before.samples == flags.samples, flags.data, "has ",
          flags.samples, " samples and had ", before.samples,
          ", and this checkpoint of the first release knows those that it held out only by their "
          "places. Restore the data",
          kCure);
  const std::set<std::string> held(names.begin(), names.end());
  std::pair<Dataset, Dataset> parts = usable.hold_out(0, flags.splits_by_place);
  for (Sample& sample : std::exchange(parts.first.samples, {})) {
    (held.contains(detail::split_name(sample)) ? parts.second : parts.first)
        .samples.push_back(std::move(sample));
  }
  if (!names.empty() && parts.second.size() == 0)
    fail(flags.data, "has none of the samples that the run held out, such as ", names[0], kCure);
  return parts;
}

void print_split(const Dataset& dataset, const Dataset& training, const Dataset& held_out,
                 const TrainFlags& flags) {
  std::cout << dataset.layout << ": " << training.size() << " sample(s) for training";
  if (flags.validate.empty()) std::cout << " and " << held_out.size() << " for validation";
  if (const int64_t left = dataset.size() - training.size() - held_out.size(); left > 0)
    std::cout << "; " << left << " are left for eval";
  for (size_t i = 0; i < std::min<size_t>(dataset.class_names.size(), 10); ++i) {
    std::cout << (i == 0 ? text("\n", dataset.class_names.size(), " classes: ") : ", ")
              << dataset.class_names[i];
  }
  std::cout << (dataset.class_names.size() > 10 ? "...\n" : "\n");
}

}  // namespace

std::pair<Dataset, Dataset> continued_split(const std::optional<TrainFlags>& before,
                                            const std::optional<Dataset>& dataset,
                                            const SceneOptions& size, TrainFlags& flags) {
  // A checkpoint from before there was a choice names none.
  const std::string optimizer = before && !before->optimizer.empty() ? before->optimizer : "adamw";
  require(!before || optimizer == flags.optimizer, "--optimizer",
          "the checkpoint holds the state of ", optimizer, ", which ", flags.optimizer,
          " cannot use; leave the flag out, or start a new run with --init");
  if (!dataset) return {};
  const Dataset usable = dataset->training_part();
  const bool has_trained_on_files = before && (before->held_out || before->data != "synthetic");
  auto parts = has_trained_on_files ? resumed_split(usable, size, *before, flags)
                                    : first_split(usable, size, flags);
  flags.held_out = split_names(parts.second);
  print_split(*dataset, parts.first, parts.second, flags);
  return parts;
}

}  // namespace vt::cli
