// PGM and PPM, binary or ASCII, and their floating-point relative PFM.
#include <charconv>
#include <cmath>

#include <vistape/data/formats/elements.h>
#include <vistape/data/formats/raster.h>

namespace vt::detail {
namespace {

constexpr std::string_view kSpaces = " \t\r\n\v\f";
constexpr uint64_t kRoomForText = 1 << 16;

class Reader {
 public:
  Reader(std::string_view source, std::string_view bytes) : source_(source), rest_(bytes) {}

  template <class T>
  T number(std::string_view what) {
    skip(rest_.find_first_not_of(kSpaces));
    while (rest_.starts_with('#')) {
      skip(rest_.find_first_of("\r\n"));
      skip(rest_.find_first_not_of(kSpaces));
    }
    require(!rest_.empty(), source_, "is cut short before its ", what);
    if (rest_.starts_with('+')) skip(1);
    T value = 0;
    const auto [stop, status] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    require(status == std::errc(), source_, "its ", what, " is not a number in range");
    skip(stop - rest_.data());
    return value;
  }

  // The format puts one blank before the data, whose first byte may look like another. Some writers
  // put more, and only the file's length can tell; where it cannot, guessing would shift the data.
  std::string_view binary_data(int64_t bytes) const {
    require(std::ssize(rest_) > bytes, source_, "is cut short");
    require(kSpaces.find(rest_[0]) != std::string_view::npos, source_,
            "its header does not end in a blank");
    const size_t spare = rest_.size() - bytes;
    const size_t line_end = rest_.find_first_not_of(" \t\r");
    const bool longer_ending =
        line_end != std::string_view::npos && line_end > 0 && rest_[line_end] == '\n';
    if (!longer_ending || (spare == 1 && rest_[0] != '\r')) return rest_.substr(1, bytes);
    require(
        spare == line_end + 1, source_,
        "its header ends in several blanks, and its length does not show where the data starts");
    return rest_.substr(spare);
  }

  size_t remaining() const { return rest_.size(); }

 private:
  void skip(size_t count) { rest_.remove_prefix(std::min(count, rest_.size())); }

  std::string_view source_;
  std::string_view rest_;
};

Raster decode_floats(std::string_view data, const Shape& shape, bool big_endian) {
  Raster raster = Raster::of(shape, 0);
  const int64_t line = 4 * raster.row_step;
  for (int64_t y = 0; y < raster.rows; ++y)
    data.copy(raster.at(y, 0), line, (raster.rows - 1 - y) * line);
  if (big_endian) swap_bytes(raster.samples.get(), shape.numel(), 4);
  return raster;
}

template <class T>
Raster decode_levels(std::string_view source, Reader reader, const Shape& shape, int white,
                     bool is_ascii) {
  const std::string_view data = is_ascii ? "" : reader.binary_data(shape.numel() * sizeof(T));
  if (!is_ascii && white == 255) return Raster::copy_of(shape, white, data.data());
  Raster raster = Raster::of(shape, white);
  for (size_t i = 0; T & level : raster.values<T>()) {
    const int sample =
        is_ascii ? reader.number<int>("next sample") : number_at<T>(data, sizeof(T) * i++, true);
    require(sample >= 0 && sample <= white, source, "a sample of ", sample, " is outside 0 to ",
            white);
    level = sample;
  }
  return raster;
}

}  // namespace

RasterHeader netpbm_header(InputFile& file) {
  const std::string& source = file.name();
  const std::string_view start = file.start(kRoomForText);
  Reader reader(source, start.substr(2));
  const auto width = reader.number<int64_t>("width");
  const auto height = reader.number<int64_t>("height");
  const char kind = start[1];
  const bool is_ascii = kind == '2' || kind == '3', is_float = kind == 'f' || kind == 'F';
  const Shape shape = {height, width, kind == '3' || kind == '6' || kind == 'F' ? 3 : 1};

  const double scale = is_float ? reader.number<double>("scale") : 1;
  require(scale != 0 && std::isfinite(scale), source, "its scale must be a number other than 0");
  const int white = is_float ? 0 : reader.number<int>("maximum value");
  require(is_float || (white > 0 && white < 65536), source,
          "its maximum value must be from 1 to 65535, got ", white);

  const auto read = [=, &file, first = start.size() - reader.remaining()] {
    // At least a digit and a blank for each sample of text.
    const int64_t bytes = shape.numel() * (is_float ? 4 : is_ascii || white > 255 ? 2 : 1);
    file.require_size(first + bytes + (is_ascii ? 0 : 1));
    const Reader body(file.name(),
                      file.start(first + (is_ascii ? 16 : 1) * bytes + kRoomForText).substr(first));
    if (is_float) return decode_floats(body.binary_data(bytes), shape, scale > 0);
    return (white > 255 ? decode_levels<uint16_t> : decode_levels<uint8_t>)(file.name(), body,
                                                                            shape, white, is_ascii);
  };
  return {shape, white, read};
}

}  // namespace vt::detail
