#pragma once

#include <vistape/data/synthetic.h>

namespace vt::detail {

void require_scene_options(std::string_view op, const SceneOptions& options);

/// A clean channels-last render as a camera would record it: blurred, with gain, offset and noise,
/// in 256 levels. Views of a sample that share `key` usually share the settings, never the noise.
Tensor photographed(const Tensor& render, const Tensor& key, int view, const SceneOptions& options);

}  // namespace vt::detail
