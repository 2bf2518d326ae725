#include <nlohmann/json.hpp>

#include "base/text.h"
#include "io/bytes.h"
#include "io/read_limits.h"
#include "io/tensors/containers.h"
#include "io/tensors/json_text.h"
#include "io/tensors/layout.h"
#include "io/tensors/type_table.h"

namespace planish::io {
namespace {

using nlohmann::json;

constexpr std::string_view kMetadataKey = "__metadata__";

constexpr auto kSafetensorsTypes = std::to_array<TypeCode<std::string_view>>({
    {"BOOL", ElementType::boolean},
    {"I8", ElementType::i8},
    {"I16", ElementType::i16},
    {"I32", ElementType::i32},
    {"I64", ElementType::i64},
    {"U8", ElementType::u8},
    {"U16", ElementType::u16},
    {"U32", ElementType::u32},
    {"U64", ElementType::u64},
    {"F16", ElementType::f16},
    {"BF16", ElementType::bf16},
    {"F32", ElementType::f32},
    {"F64", ElementType::f64},
    {"C64", ElementType::c64},
    {"F8_E4M3", ElementType::f8e4m3},
    {"F8_E5M2", ElementType::f8e5m2},
    {"F8_E4M3FNUZ", ElementType::f8e4m3fnuz},
    {"F8_E5M2FNUZ", ElementType::f8e5m2fnuz},
    {"F8_E8M0", ElementType::f8e8m0},
    {"F6_E2M3", ElementType::f6e2m3},
    {"F6_E3M2", ElementType::f6e3m2},
    {"F4", ElementType::f4e2m1},
});

int stored_bits(ElementType dtype) {
  if (dtype == ElementType::f4e2m1) return 4;
  return dtype == ElementType::f6e2m3 || dtype == ElementType::f6e3m2 ? 6 : 8 * size_of(dtype);
}

Extents read_counts(const json& entry, const char* key, const Place& place) {
  const auto field = entry.find(key);
  const auto is_count = [](const json& item) { return item.is_number_unsigned() && item.get<std::int64_t>() >= 0; };
  if (field == entry.end() || !field->is_array()) throw bad_file(Cause::malformed, place, "it has no '{}' list", key);
  if (!std::all_of(field->begin(), field->end(), is_count)) {
    throw bad_file(Cause::wrong_size, place, "wrong size: its '{}' must be whole numbers from 0 to 2^63", key);
  }
  return field->get<Extents>();
}

struct Entry {
  std::string name;
  ElementType dtype;
  Extents shape;
  std::uint64_t begin;
  std::uint64_t end;
};

Entry read_entry(const json& entry, const Place& place) {
  const auto type = entry.find("dtype");
  if (type == entry.end() || !type->is_string()) throw bad_file(Cause::malformed, place, "it has no 'dtype' string");
  const auto& code = type->get_ref<const std::string&>();
  const std::optional<ElementType> dtype = dtype_for(kSafetensorsTypes, code);
  if (!dtype) throw bad_file(Cause::unknown_element_type, place, "unknown element type '{}'", code);
  const Extents range = read_counts(entry, "data_offsets", place);
  if (range.size() != 2 || range[0] > range[1]) {
    throw bad_file(Cause::wrong_size, place, "wrong size: its data_offsets are not a start and an end");
  }
  return {place.tensor, *dtype, read_counts(entry, "shape", place), static_cast<std::uint64_t>(range[0]),
          static_cast<std::uint64_t>(range[1])};
}

// Checks from the last tensor backwards, so that the error for a cut file counts all the missing bytes.
void check_ranges(std::vector<Entry> entries, const Source& source, std::uint64_t data_start) {
  std::erase_if(entries, [](const Entry& entry) { return entry.begin == entry.end; });
  std::ranges::sort(entries, std::greater(), &Entry::end);
  if (!entries.empty()) source.slice(data_start, entries[0].end, entries[0].name);
  for (std::size_t i = 1; i < entries.size(); ++i) {
    if (entries[i].end > entries[i - 1].begin) {
      throw bad_file(Cause::malformed, source.place(entries[i].name), "its data overlaps that of '{}'",
                     entries[i - 1].name);
    }
  }
}

std::string metadata_json(const Metadata& metadata, const Output& output) {
  std::vector<std::string> members;
  std::vector<std::string> as_json;
  std::vector<std::string> dropped;
  for (const auto& [key, value] : metadata) {
    const std::string* text = value.string();
    if (!is_utf8(key) || (text != nullptr && !is_utf8(*text))) {
      dropped.push_back(key);
      continue;
    }
    if (text == nullptr) as_json.push_back(key);
    members.push_back(json_string(key) + ":" + json_string(text != nullptr ? *text : value.to_json()));
  }
  output.note_dropped_metadata(dropped, "safetensors holds only UTF-8");
  if (!as_json.empty()) {
    output.notes.push_back("stored metadata as JSON text, as safetensors holds only strings: " + join(as_json));
  }
  return "{" + join(members, ",") + "}";
}

}  // namespace

// There is no magic number: a length, then the JSON's opening brace.
bool looks_like_safetensors(Bytes head) {
  const std::string_view text = as_text(head);
  const std::size_t start = text.find_first_not_of(" \t\r\n", 8);
  if (start == std::string_view::npos || text[start] != '{') return false;
  if (load<std::uint64_t>(head.data()) <= UINT32_MAX) return true;
  // An absurd length still counts as safetensors, so that the error is about the length, unless those bytes are text.
  const bool is_text = is_utf8(text.substr(0, 8)) && text.find('\0') >= 8;
  return !is_text && (text.substr(8, 2) == "{\"" || text.substr(8, 2) == "{}");
}

bool safetensors_can_hold(ElementType dtype) { return has_code(kSafetensorsTypes, dtype); }

TensorFile read_safetensors(const Input& input) {
  const Source& source = input.source;
  Cursor cursor(source);
  const auto header_size = cursor.read<std::uint64_t>();
  kHeaderBytes.check(header_size, source.place());
  const std::string_view text = cursor.text(header_size);
  const json header = parse_json_object(text, source.place());
  const std::vector<std::string> keys = keys_as_written(text);

  TensorFile file = input.new_file("safetensors");
  std::vector<Entry> entries;
  for (const std::string& key : keys) {
    if (key != kMetadataKey) entries.push_back(read_entry(header.at(key), source.place(key)));
  }
  if (const auto metadata = header.find(kMetadataKey); metadata != header.end() && !metadata->is_null()) {
    if (!metadata->is_object()) throw bad_file(Cause::malformed, source.place(), "its metadata is not an object");
    for (const auto& [key, value] : metadata->items()) {
      file.metadata.emplace_back(key, MetadataValue{value.is_string() ? value.get<std::string>() : value.dump()});
    }
  }
  // A repeated name would otherwise be reported as overlapping itself.
  if (keys.size() == header.size()) check_ranges(entries, source, cursor.position());
  for (Entry& entry : entries) {
    const Source data = source.slice(cursor.position() + entry.begin, entry.end - entry.begin, entry.name);
    const int bits = stored_bits(entry.dtype);
    file.add(bits < 8 ? unpacked(entry.name, entry.dtype, std::move(entry.shape), bits, data)
                      : LazyTensor(entry.name, entry.dtype, std::move(entry.shape), data));
  }
  if (keys.size() != header.size()) throw bad_file(Cause::malformed, source.place(), "it has metadata twice");
  return file;
}

void write_safetensors(const TensorFile& file, const Output& output) {
  // The format allows no gaps, so only laying out the widest elements first keeps every tensor aligned.
  std::vector<const LazyTensor*> layout;
  for (const LazyTensor& tensor : file.tensors()) layout.push_back(&tensor);
  std::ranges::sort(layout, {}, [](const LazyTensor* tensor) { return std::pair(-size_of(tensor->dtype()), tensor); });

  std::vector<std::string> members(layout.size());
  std::uint64_t offset = 0;
  for (const LazyTensor* tensor : layout) {
    const Place place{output.name, tensor->name()};
    if (tensor->name() == kMetadataKey) throw bad_file(Cause::bad_name, place, "safetensors reserves this name");
    const int bits = stored_bits(tensor->dtype());
    const std::uint64_t count = element_count(tensor->shape());
    if (count % 8 * bits % 8 != 0) {
      throw bad_file(Cause::unsupported, place, "safetensors needs whole bytes, and {} ends inside one",
                     describe(tensor->dtype(), tensor->shape()));
    }
    const std::uint64_t end = offset + packed_size(count, bits);
    members[tensor - file.tensors().data()] =
        fmt::format(R"({}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", json_string(tensor->name()),
                    code_for(kSafetensorsTypes, tensor->dtype()), join(tensor->shape(), ","), offset, end);
    offset = end;
  }
  if (!file.metadata.empty()) {
    members.insert(members.begin(), json_string(kMetadataKey) + ":" + metadata_json(file.metadata, output));
  }
  std::string text = "{" + join(members, ",") + "}";
  text.append(padding(8 + text.size(), 64), ' ');
  kHeaderBytes.check(text.size(), {output.name});
  std::string header;
  append<std::uint64_t>(header, text.size());
  output.write(header + text);

  for (const LazyTensor* tensor : layout) {
    const int bits = stored_bits(tensor->dtype());
    output.metered(*tensor, bits < 8 ? packing(bits, output.sink) : output.sink);
  }
}

}  // namespace planish::io
