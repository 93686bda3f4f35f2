#pragma once

#include "commands.h"

// The flags that a checkpoint records, so that --resume needs none of them again.
namespace vt::cli {

std::string flags_as_json(Setup setup, TrainFlags flags);
/// Sets the flags that were not given. Returns whether the run's length is still the saved one.
bool fill_in_flags(const std::string& source, const TensorFile& checkpoint, Setup& setup,
                   TrainFlags& flags);

}  // namespace vt::cli
