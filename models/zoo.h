#pragma once

#include <vistape/models/model.h>

namespace vt {

/// The names of the built-in models.
std::vector<std::string> model_names();

/// Throws, listing the names, for any other.
Task task_of(std::string_view name);

/// A built-in model with fresh weights. An option that it does not have is an error.
std::unique_ptr<Model> make_model(std::string_view name, const Scope& scope,
                                  const ModelOptions& options = {});

}  // namespace vt
