#pragma once

namespace vt {

/// What a sampling op finds outside a map.
enum class WarpPadding { border, zeros, reflection };

}  // namespace vt
