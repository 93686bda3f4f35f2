#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace vt::detail {

inline constexpr std::string_view kGzipTag = "\x1F\x8B";

/// The checksum of gzip and PNG.
uint32_t crc32(std::string_view bytes);

std::string gzip(std::string_view bytes);
/// One member, of under 2 GiB. Errors name `source`.
std::string gunzip(std::string_view source, std::string_view bytes);

}  // namespace vt::detail
