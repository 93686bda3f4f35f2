// RFC 1952: ten bytes of header, optional fields, deflate's blocks, then a CRC and the length.
#include <array>

#include <vistape/data/gzip.h>
#include <vistape/data/stb.h>

namespace vt::detail {

uint32_t crc32(std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table = {};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit)
        table[byte] = table[byte] >> 1 ^ (table[byte] & 1U) * 0xEDB88320U;
    }
    return table;
  }();
  uint32_t crc = ~0U;
  for (const char byte : bytes) crc = kTable[(crc ^ static_cast<uint8_t>(byte)) & 255U] ^ crc >> 8;
  return ~crc;
}

std::string gzip(std::string_view bytes) {
  const std::string stream = zlib_compress(bytes);
  std::string file("\x1F\x8B\x08\0\0\0\0\0\0\xFF", 10);
  file.append(stream, 2, stream.size() - 6);
  append_number(file, crc32(bytes));
  append_number(file, static_cast<uint32_t>(bytes.size()));
  return file;
}

std::string gunzip(std::string_view source, std::string_view bytes) {
  constexpr size_t kTrailer = 8;
  constexpr size_t kBestRatio = 1032;
  enum Flag { header_crc = 2, extra = 4, name = 8, comment = 16 };
  const auto require_whole = [&](bool holds) {
    require(holds, source, "its gzip stream is damaged or cut short");
  };
  require_whole(bytes.size() >= 12 + kTrailer && bytes[2] == 8);
  const auto has = [&](Flag flag) { return (bytes[3] & flag) != 0; };
  size_t at = has(extra) ? 12 + number_at<uint16_t>(bytes, 10) : 10;
  for (const Flag field : {name, comment}) {
    if (has(field)) at = std::min(bytes.find('\0', at), bytes.size()) + 1;
  }
  at += has(header_crc) ? 2 : 0;
  const size_t length = number_at<uint32_t>(bytes, bytes.size() - 4);
  require_whole(at + kTrailer < bytes.size() && length <= kBestRatio * bytes.size());
  require(length <= INT32_MAX, source, "is cut short, or unpacks to more than the limit of 2 GiB");
  std::string contents(length, '\0');
  require_whole(inflate(bytes.substr(at), contents) &&
                crc32(contents) == number_at<uint32_t>(bytes, bytes.size() - kTrailer));
  return contents;
}

}  // namespace vt::detail
