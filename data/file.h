#pragma once

#include <cstring>
#include <filesystem>
#include <string>
#include <string_view>

#include <vistape/tensor/error.h>

namespace vt {

using Path = std::filesystem::path;

/// The whole file. An error names the file and the cause.
std::string read_file(const Path& path);

/// Writes beside the target and then renames, so a crash or a full disk leaves the old file whole.
/// Creates missing folders.
void write_file(const Path& path, std::string_view contents);

namespace detail {

/// In lower case, with its dot.
std::string extension_of(const Path& path);

/// Reads a number from `bytes`, which the caller has checked to be long enough.
template <class T>
T number_at(std::string_view bytes, size_t offset, bool big_endian = false) {
  char raw[sizeof(T)];
  for (size_t i = 0; i < sizeof(T); ++i)
    raw[i] = bytes[offset + (big_endian ? sizeof(T) - 1 - i : i)];
  T value;
  std::memcpy(&value, raw, sizeof(T));
  return value;
}

template <class T>
void append_number(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

}  // namespace detail
}  // namespace vt
