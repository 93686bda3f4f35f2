#pragma once

#include <vistape/data/safetensors.h>

namespace vt::detail {

using NamedTensors = std::map<std::string, Tensor>;

/// The weights among `given`, under whichever known naming finds most of those `wanted`.
NamedTensors under_our_names(const NamedTensors& given, const NamedTensors& wanted);

/// What is missing, extra or of another shape; empty if nothing is.
std::string differences(const NamedTensors& given, const NamedTensors& wanted);

/// Whose names a built-in model has, for an error.
std::string_view naming_of(std::string_view name);

}  // namespace vt::detail
