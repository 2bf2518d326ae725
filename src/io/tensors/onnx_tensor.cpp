#include <array>
#include <charconv>
#include <cstring>

#include "io/bytes.h"
#include "io/read_limits.h"
#include "io/tensors/layout.h"
#include "io/tensors/onnx_wire.h"

namespace planish::io::onnx {
namespace {

struct OnnxElementType {
  std::string_view name;
  std::optional<ElementType> dtype;
  int packed_bits = 0;  ///< For elements smaller than a byte.
};

// Indexed by TensorProto.DataType.
constexpr auto kElementTypes = std::to_array<OnnxElementType>({
    {"undefined", std::nullopt},
    {"float", ElementType::f32},
    {"uint8", ElementType::u8},
    {"int8", ElementType::i8},
    {"uint16", ElementType::u16},
    {"int16", ElementType::i16},
    {"int32", ElementType::i32},
    {"int64", ElementType::i64},
    {"string", std::nullopt},
    {"bool", ElementType::boolean},
    {"float16", ElementType::f16},
    {"double", ElementType::f64},
    {"uint32", ElementType::u32},
    {"uint64", ElementType::u64},
    {"complex64", ElementType::c64},
    {"complex128", ElementType::c128},
    {"bfloat16", ElementType::bf16},
    {"float8e4m3fn", ElementType::f8e4m3},
    {"float8e4m3fnuz", ElementType::f8e4m3fnuz},
    {"float8e5m2", ElementType::f8e5m2},
    {"float8e5m2fnuz", ElementType::f8e5m2fnuz},
    {"uint4", ElementType::u8, 4},
    {"int4", ElementType::i8, 4},
    {"float4e2m1", ElementType::f4e2m1, 4},
    {"float8e8m0", ElementType::f8e8m0},
    {"uint2", ElementType::u8, 2},
    {"int2", ElementType::i8, 2},
    {"float6e2m3", ElementType::f6e2m3, 6},
    {"float6e3m2", ElementType::f6e3m2, 6},
});

bool is_known(int element_type) { return static_cast<std::size_t>(element_type) < kElementTypes.size(); }

bool has_field(Message message, std::uint32_t field) { return message.next(field); }

void read_extents(Message& message, Extents& shape, const Place& place) {
  if (message.wire_type() == protozero::pbf_wire_type::length_delimited)
    kRank.check(Message(message).get_packed_int64().size(), place);
  read_integers(message, shape);
  kRank.check(shape.size(), place);
}

LazyTensor densified(const TensorProto& values, const TensorProto& indices, const Extents& shape, const Place& place) {
  const LazyTensor elements = values.open();
  const LazyTensor positions = indices.open();
  const std::int64_t count = element_count(elements.shape());
  const bool flat = positions.shape() == Extents{count};
  if (positions.dtype() != ElementType::i64 || (!flat && positions.shape() != Extents{count, std::ssize(shape)})) {
    throw bad_file(Cause::wrong_size, place, "{} cannot index {} sparse values",
                   describe(positions.dtype(), positions.shape()), count);
  }
  return {place, elements.dtype(), shape, [=](const Sink& sink) {
            const HostTensor stored = elements.load();
            const HostTensor where = positions.load();
            const std::size_t size = size_of(stored.dtype());
            const Extents bounds = flat ? Extents{element_count(shape)} : shape;
            std::vector<std::byte> dense(byte_size(stored.dtype(), shape));
            const std::int64_t* index = where.values<std::int64_t>().data();
            for (std::int64_t i = 0; i < count; ++i) {
              std::int64_t at = 0;
              for (const std::int64_t bound : bounds) {
                if (*index < 0 || *index >= bound) {
                  throw bad_file(Cause::malformed, place, "the sparse index {} is not below {}", *index, bound);
                }
                at = at * bound + *index++;
              }
              std::memcpy(&dense[at * size], stored.buffer().data() + i * size, size);
            }
            sink(dense);
          }};
}

}  // namespace

std::optional<ElementType> dtype_of(int element_type) {
  return is_known(element_type) ? kElementTypes[element_type].dtype : std::nullopt;
}

std::string element_type_name(int element_type) {
  return is_known(element_type) ? std::string(kElementTypes[element_type].name) : fmt::format("type {}", element_type);
}

void read_integers(Message& message, std::vector<std::int64_t>& values) {
  if (message.wire_type() == protozero::pbf_wire_type::varint) {
    values.push_back(message.get_int64());
  } else {
    for (const std::int64_t value : message.get_packed_int64()) values.push_back(value);
  }
}

std::pair<std::string, std::string> read_key_and_value(Message message) {
  std::pair<std::string, std::string> entry;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case nested(1): entry.first = message.get_string(); break;
      case nested(2): entry.second = message.get_string(); break;
      default: message.skip();
    }
  }
  return entry;
}

TensorProto ModelFile::read_tensor(Message message) {
  const Message whole = message;
  TensorProto tensor;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case varint(1):
      case nested(1): read_extents(message, tensor.shape, place()); break;
      case varint(2): tensor.element_type = message.get_int32(); break;
      case nested(6): tensor.strings.push_back(message.get_string()); break;
      case nested(8): tensor.name = message.get_string(); break;
      case nested(13):
        if (auto [key, value] = read_key_and_value(message.get_message()); key == "location") add_location(value);
        break;
      default: message.skip();
    }
  }
  checked_byte_size(ElementType::u8, tensor.shape, place(tensor.name));
  tensor.open = [file = shared_from_this(), whole,
                 header = TensorProto{tensor.name, tensor.element_type, tensor.shape}] {
    try {
      return file->open_tensor(whole, header);
    } catch (const protozero::exception& error) {
      throw bad_file(Cause::malformed, file->place(header.name), "damaged ONNX data: {}", error.what());
    }
  };
  return tensor;
}

TensorProto ModelFile::read_sparse_tensor(Message message) {
  std::optional<TensorProto> values;
  std::optional<TensorProto> indices;
  Extents shape;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case nested(1): values = read_tensor(message.get_message()); break;
      case nested(2): indices = read_tensor(message.get_message()); break;
      case varint(3):
      case nested(3): read_extents(message, shape, place()); break;
      default: message.skip();
    }
  }
  if (!values || !indices) throw bad_file(Cause::malformed, place(), "a sparse tensor lacks its values or indices");
  const Place where = place(values->name);
  checked_byte_size(ElementType::u8, shape, where);
  return {values->name,
          values->element_type,
          shape,
          {},
          [shape, where, values = *values, indices = *indices] { return densified(values, indices, shape, where); },
          true};
}

LazyTensor ModelFile::open_tensor(const Message& message, const TensorProto& header) {
  const Place where = place(header.name);
  const std::optional<ElementType> dtype = dtype_of(header.element_type);
  if (!dtype) {
    throw bad_file(Cause::unknown_element_type, where, "unknown element type: {} is not a number type",
                   element_type_name(header.element_type));
  }
  int bits = kElementTypes[header.element_type].packed_bits;
  // Six-bit floats are packed in raw data, but take an entry each in int32_data.
  if (bits == 6 && has_field(message, 5)) bits = 0;
  const std::uint64_t size = checked_byte_size(*dtype, header.shape, where);
  const Source data =
      find_data(message, where, std::min(size_of(*dtype), 8), bits > 0 ? packed_size(size, bits) : size);
  if (bits > 0) return unpacked(header.name, *dtype, header.shape, bits, data);
  return {header.name, *dtype, header.shape, data};
}

// Raw data and packed floats are left where they lie. Integer fields are decoded, `unit` bytes from each entry.
Source ModelFile::find_data(Message message, const Place& where, std::size_t unit, std::uint64_t size) {
  std::vector<protozero::data_view> runs;
  std::string decoded;
  std::map<std::string, std::string> external;
  bool is_external = false;
  const auto decode = [&](std::uint64_t value) { decoded.append(reinterpret_cast<const char*>(&value), unit); };
  while (message.next()) {
    switch (message.tag_and_type()) {
      case nested(4):
      case nested(9):
      case nested(10): runs.push_back(message.get_view()); break;
      case fixed32(4): append<std::uint32_t>(decoded, message.get_fixed32()); break;
      case fixed64(10): append<std::uint64_t>(decoded, message.get_fixed64()); break;
      case varint(5):
      case varint(7):
      case varint(11): decode(message.get_uint64()); break;
      case nested(5):
      case nested(7):
      case nested(11):
        for (const std::uint64_t value : message.get_packed_uint64()) decode(value);
        break;
      case nested(13): external.insert(read_key_and_value(message.get_message())); break;
      case varint(14): is_external = message.get_int32() == 1; break;
      default: message.skip();
    }
  }
  if (is_external) return open_external(external, where, size);
  if (runs.size() == 1 && decoded.empty()) return source_.slice(runs[0].data() - root().data().data(), runs[0].size());
  for (const protozero::data_view& run : runs) decoded.append(run.data(), run.size());
  return {where.file, Buffer::copy_of(as_bytes(decoded))};
}

// External files are opened with the model, since by the time they are read, another model's data may have replaced
// them.
void ModelFile::add_location(const std::string& location) {
  if (!locations_.insert(location).second) return;
  try {
    external_files_.emplace(location, open_beside(path_, location, map_, place()));
  } catch (const FormatError&) {
    return;  // The graph can be read without it. `open_external` reports it, for the tensor that needs it.
  }
}

Source ModelFile::open_external(const std::map<std::string, std::string>& entries, const Place& where,
                                std::uint64_t size) {
  const auto number = [&](const std::string& key, std::uint64_t value) {
    const auto entry = entries.find(key);
    if (entry == entries.end()) return value;
    const std::string& text = entry->second;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size()) {
      throw bad_file(Cause::malformed, where, "the {} of its external data is '{}', not a byte count", key, text);
    }
    return value;
  };
  const auto location = entries.find("location");
  if (location == entries.end()) throw bad_file(Cause::malformed, where, "its external data has no location");
  const auto file = external_files_.find(location->second);
  if (file == external_files_.end()) {
    open_beside(path_, location->second, map_, where);
    throw bad_file(Cause::missing_shard, where, "'{}' changed after the model was opened; open the model again",
                   location->second);
  }
  refuse_placeholder(file->second);
  // ONNX's own loader takes a length of 0 to mean that none was given.
  const std::uint64_t length = number("length", 0);
  return file->second.slice(number("offset", 0), length > 0 ? length : size, where.tensor);
}

}  // namespace planish::io::onnx
