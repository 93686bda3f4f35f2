// The format: the header's length in 8 bytes, a JSON header, then the tensors' bytes.
#include <vistape/data/safetensors.h>

#include <cmath>

#include <vistape/data/json.h>
#include <vistape/tensor/copy.h>

namespace vt {
namespace {

using detail::Json;
constexpr uint64_t kLongestHeader = 100'000'000;
constexpr const char* kMetadata = "__metadata__";

struct StoredType {
  std::string_view name;
  DType dtype;
  uint64_t bytes;
};

// The first six are in the order of DType.
constexpr StoredType kTypes[] = {{"U8", DType::u8, 1},   {"I32", DType::i32, 4},
                                 {"I64", DType::i64, 8}, {"BF16", DType::bf16, 2},
                                 {"F32", DType::f32, 4}, {"F64", DType::f64, 8},
                                 {"F16", DType::f32, 2}, {"I16", DType::i32, 2},
                                 {"I8", DType::i32, 1},  {"BOOL", DType::u8, 1}};

float from_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const auto fraction = static_cast<float>(bits & 1023);
  float magnitude =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

Tensor decode(const StoredType& type, const Shape& shape, std::string_view bytes) {
  Tensor tensor = empty(shape, {.dtype = type.dtype});
  const auto widen = [&]<class Stored, class T>(Stored, T* out, const auto& convert) {
    for (size_t i = 0; i < bytes.size() / sizeof(Stored); ++i)
      out[i] = convert(detail::number_at<Stored>(bytes, i * sizeof(Stored)));
  };
  if (type.name == "F16") {
    widen(uint16_t{}, tensor.mutable_data<float>(), from_half);
  } else if (type.name == "I16") {
    widen(int16_t{}, tensor.mutable_data<int32_t>(), std::identity());
  } else if (type.name == "I8") {
    widen(uint8_t{}, tensor.mutable_data<int32_t>(),
          [](int byte) { return byte < 128 ? byte : byte - 256; });
  } else if (!bytes.empty()) {
    std::memcpy(tensor.mutable_bytes(), bytes.data(), bytes.size());
  }
  return tensor;
}

bool is_list_of_sizes(const Json& list) {
  return list.is_array() && std::all_of(list.begin(), list.end(),
                                        [](const Json& size) { return size.is_number_unsigned(); });
}

// `unclaimed` stops many entries that name the same bytes from filling the memory.
Tensor read_tensor(const std::string& where, const Json& entry, std::string_view data,
                   uint64_t& unclaimed) {
  require(entry.is_object() && entry.value("dtype", Json()).is_string() &&
              is_list_of_sizes(entry.value("shape", Json())) &&
              is_list_of_sizes(entry.value("data_offsets", Json())) &&
              entry["data_offsets"].size() == 2,
          where, "needs a dtype, a shape and two data_offsets");
  const auto name = entry["dtype"].get<std::string>();
  const auto* type = std::find_if(std::begin(kTypes), std::end(kTypes),
                                  [&](const StoredType& known) { return known.name == name; });
  require(type != std::end(kTypes), where, "the dtype ", name, " is not supported");
  require(entry["shape"].size() <= kMaxRank, where, "has more than ", kMaxRank, " axes");

  Shape shape;
  double bytes = static_cast<double>(type->bytes);
  double span = 1;
  for (const uint64_t size : entry["shape"].get<std::vector<uint64_t>>()) {
    span *= std::max(1.0, static_cast<double>(size));
    require(span < 0x1p53, where, "its shape is too large");
    bytes *= static_cast<double>(size);
    shape.push_back(static_cast<int64_t>(size));
  }
  const uint64_t first = entry["data_offsets"][0];
  const uint64_t last = entry["data_offsets"][1];
  require(first <= last && last <= data.size(), where,
          "the file is cut short: the tensor ends at byte ", last, " of data that has ",
          data.size());
  require(static_cast<double>(last - first) == bytes, where, name, shape, " takes ", bytes,
          " bytes, but the header gives ", last - first);
  require(last - first <= unclaimed, where, "its bytes overlap another tensor's");
  unclaimed -= last - first;
  return decode(*type, shape, data.substr(first, last - first));
}

}  // namespace

TensorFile load_safetensors(const Path& path) {
  const std::string name = path.string();
  const std::string contents = read_file(path);
  require(contents.size() >= 10, name, "is cut short, or is not a safetensors file: it has ",
          contents.size(), " bytes");
  require(!contents.starts_with("PK\3\4"), name,
          "is a zip archive, such as a PyTorch .pth; save it as safetensors first");
  require(contents[8] == '{' || contents[8] == ' ', name, "is not a safetensors file");
  const auto length = detail::number_at<uint64_t>(contents, 0);
  require(length <= kLongestHeader, name, "its header of ", length,
          " bytes is over the limit of 100 MB");
  require(length <= contents.size() - 8, name, "is cut short: its header has ", length,
          " bytes, and the file ", contents.size());

  const Json header = detail::parse_json(name, std::string_view(contents).substr(8, length));
  require(header.is_object(), name, "its header is not a JSON object");
  const std::string_view data = std::string_view(contents).substr(8 + length);
  uint64_t unclaimed = data.size();
  TensorFile file;
  for (const auto& [key, entry] : header.items()) {
    if (key != kMetadata) {
      file.tensors[key] = read_tensor(detail::text(name, ": tensor ", key), entry, data, unclaimed);
      continue;
    }
    for (const auto& [field, value] : entry.items()) {
      require(value.is_string(), name, "the metadata '", field, "' is not a string");
      file.metadata[field] = value;
    }
  }
  return file;
}

void save_safetensors(const Path& path, const TensorFile& file) {
  Json header = Json::object();
  if (!file.metadata.empty()) header[kMetadata] = file.metadata;
  std::string data;
  // The widest elements go first, so that every tensor is aligned for readers that map the file.
  for (const int64_t width : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : file.tensors) {
      if (size_of(tensor.dtype()) != width) continue;
      require(name != kMetadata, path.string(), "a tensor cannot be named ", kMetadata);
      const Tensor host = detail::converted(tensor, TensorOptions{.dtype = tensor.dtype()});
      const size_t first = data.size();
      if (host.numel() > 0)
        data.append(static_cast<const char*>(host.bytes()), host.numel() * width);
      header[name] = {{"dtype", kTypes[static_cast<int>(host.dtype())].name},
                      {"shape", std::vector<int64_t>(host.shape().begin(), host.shape().end())},
                      {"data_offsets", {first, data.size()}}};
    }
  }
  std::string json = detail::json_text(header);
  json.resize((json.size() + 7) / 8 * 8, ' ');
  std::string start;
  detail::append_number<uint64_t>(start, json.size());
  write_file(path, data.insert(0, start + json));
}

}  // namespace vt
