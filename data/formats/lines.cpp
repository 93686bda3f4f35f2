#include <iconv.h>

#include <memory>

#include <vistape/data/formats/input_file.h>

namespace vt {
namespace {

std::string from_utf16(const Path& path, std::string bytes) {
  std::string text(2 * bytes.size(), '\0');
  char *in = bytes.data(), *out = text.data();
  size_t unread = bytes.size(), room = text.size();
  const std::unique_ptr<void, int (*)(iconv_t)> converter(iconv_open("UTF-8", "UTF-16"),
                                                          iconv_close);
  iconv(converter.get(), &in, &unread, &out, &room);
  require(unread == 0, path.string(), "its UTF-16 is damaged at byte ", in - bytes.data());
  return text.erase(out - text.data());
}

}  // namespace

std::vector<std::string> read_lines(const Path& path) {
  detail::InputFile file(path);
  const bool is_wide = file.starts_with("\xFF\xFE") || file.starts_with("\xFE\xFF");
  const auto require_text = [&](std::string_view bytes) {
    require(bytes.find('\0') == std::string::npos, file.name(), "is not a text file in UTF-8",
            detail::video_advice(path));
  };
  if (!is_wide) require_text(file.start(4096));
  constexpr uint64_t kLongest = 256 << 20;
  require(file.size_up_to(kLongest + 1) <= kLongest, file.name(),
          "is over the limit of 256 MiB for a text file");
  std::string text(file.start(kLongest));
  if (is_wide) text = from_utf16(path, text);
  require_text(text);
  std::vector<std::string> lines;
  for (size_t at = text.starts_with("\xEF\xBB\xBF") ? 3 : 0; at < text.size();) {
    const size_t end = std::min(text.find_first_of("\r\n", at), text.size());
    lines.push_back(text.substr(at, end - at));
    at = end + (text.compare(end, 2, "\r\n") == 0 ? 2 : 1);
  }
  return lines;
}

}  // namespace vt
