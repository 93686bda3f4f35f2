#include <vistape/data/file.h>

namespace vt {
namespace {

void append_utf8(std::string& text, uint32_t code) {
  const int tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(tail == 0 ? code : (0xFF80U >> tail) | code >> 6 * tail);
  for (int i = tail - 1; i >= 0; --i) text += static_cast<char>(0x80U | (code >> 6 * i & 0x3FU));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  std::string text;
  for (size_t at = 2; at + 2 <= bytes.size(); at += 2) {
    uint32_t code = detail::number_at<uint16_t>(bytes, at, big_endian);
    if (code >> 10 == 0x36 && at + 4 <= bytes.size()) {
      at += 2;
      code = 0x10000 + ((code & 0x3FFU) << 10) +
             (detail::number_at<uint16_t>(bytes, at, big_endian) & 0x3FFU);
    }
    append_utf8(text, code);
  }
  return text;
}

}  // namespace

std::vector<std::string> read_lines(const Path& path) {
  std::string text = read_file(path);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    text = from_utf16(text, text[0] == '\xFE');
  require(text.find('\0') == std::string::npos, path.string(), "is not a text file in UTF-8");
  std::vector<std::string> lines;
  for (size_t at = text.starts_with("\xEF\xBB\xBF") ? 3 : 0; at < text.size();) {
    const size_t end = std::min(text.find_first_of("\r\n", at), text.size());
    lines.push_back(text.substr(at, end - at));
    at = end + (text.compare(end, 2, "\r\n") == 0 ? 2 : 1);
  }
  return lines;
}

}  // namespace vt
