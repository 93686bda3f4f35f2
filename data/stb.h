#pragma once

#include <string>

#include <vistape/data/raster.h>

// All that vistape asks of stb, which is compiled in stb.cpp alone.
namespace vt::detail {

/// PNG or JPEG.
Raster decode_with_stb(std::string_view source, std::string_view bytes);
/// From u8 [rows, columns, channels].
std::string encode_jpeg(const Tensor& pixels);

/// A zlib stream: two bytes of header, deflate's blocks, and four of checksum.
std::string zlib_compress(std::string_view bytes);
/// Whether these deflate blocks give exactly as many bytes as `out` has room for.
bool inflate(std::string_view blocks, std::string& out);

}  // namespace vt::detail
