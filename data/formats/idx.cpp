// The format, all big-endian: two zeros, the type, the number of axes, the sizes, the elements.
#include <zlib.h>

#include <vistape/data/formats/elements.h>
#include <vistape/data/idx.h>

namespace vt {
Tensor read_idx(const Path& path) {
  const std::string source = path.string();
  // zlib passes a file that is not gzipped through as it is.
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  require(file != nullptr, source, "cannot be read: ", std::strerror(errno));
  const auto next = [&](size_t most) {
    std::string bytes;
    char piece[1 << 16];
    for (int count = 0;
         (count = gzread(file.get(), piece, std::min(sizeof piece, most - bytes.size()))) > 0;)
      bytes.append(piece, count);
    int status = Z_OK;
    const char* cause = gzerror(file.get(), &status);
    require(status == Z_OK, source, "is damaged or cut short (", cause, ")");
    return bytes;
  };
  const std::string tag = next(4);
  require(tag.size() == 4 && tag[0] == 0 && tag[1] == 0, source,
          "is cut short, or is not an IDX file");
  const detail::StoredType& type = detail::stored_type(source, &detail::StoredType::idx, tag[2]);
  std::vector<uint64_t> sizes(static_cast<uint8_t>(tag[3]));
  const std::string header = next(4 * sizes.size());
  require(header.size() == 4 * sizes.size(), source, "is cut short in its header");
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    sizes[axis] = detail::number_at<uint32_t>(header, 4 * axis, true);

  const Shape shape = detail::stored_shape(source, sizes);
  const uint64_t length = shape.numel() * type.bytes;
  const bool is_packed = gzdirect(file.get()) == 0;
  require(!is_packed || length <= INT32_MAX, source, "unpacks to more than the limit of 2 GiB");
  std::error_code has_no_size;
  // One byte more makes zlib reach its checksum.
  const std::string bytes =
      is_packed || length <= std::filesystem::file_size(path, has_no_size) ? next(length + 1) : "";
  require(bytes.size() >= length, source, "is cut short: its header calls for ", length, " bytes");
  return detail::decode_elements(type, shape, bytes, true);
}

void write_idx(const Path& path, const Tensor& tensor) {
  const int type = detail::stored_type(tensor.dtype()).idx;
  require(type != 0, "write_idx", "IDX holds u8, i32, f32 or f64, got ", tensor.dtype());
  std::string bytes = {0, 0, static_cast<char>(type), static_cast<char>(tensor.rank())};
  for (const int64_t size : tensor.shape()) {
    require(size <= UINT32_MAX, "write_idx", "a size is over 2^32 in ", tensor.shape());
    detail::append_number(bytes, static_cast<uint32_t>(size), true);
  }
  detail::append_elements(bytes, tensor, true);
  write_file(path, extension_of(path) == ".gz" ? detail::deflated(bytes, true) : bytes);
}

}  // namespace vt
