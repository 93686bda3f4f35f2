// The format, all big-endian: two zeros, the type, the number of axes, the sizes, the elements.
#include <vistape/data/elements.h>
#include <vistape/data/gzip.h>
#include <vistape/data/idx.h>

namespace vt {

Tensor read_idx(const Path& path) {
  const std::string source = path.string();
  std::string bytes = read_file(path);
  if (bytes.starts_with(detail::kGzipTag)) bytes = detail::gunzip(source, bytes);
  require(bytes.size() >= 4 && bytes[0] == 0 && bytes[1] == 0, source,
          "is cut short, or is not an IDX file");
  const detail::StoredType& type = detail::stored_type(source, &detail::StoredType::idx, bytes[2]);
  std::vector<uint64_t> sizes(static_cast<uint8_t>(bytes[3]));
  const size_t header = 4 + 4 * sizes.size();
  require(bytes.size() >= header, source, "is cut short in its header");
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    sizes[axis] = detail::number_at<uint32_t>(bytes, 4 + 4 * axis, true);
  return detail::decode_elements(source, type, detail::stored_shape(source, sizes),
                                 std::string_view(bytes).substr(header), true);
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
  write_file(path, detail::extension_of(path) == ".gz" ? detail::gzip(bytes) : bytes);
}

}  // namespace vt
