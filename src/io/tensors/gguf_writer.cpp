#include "base/text.h"
#include "io/bytes.h"
#include "io/read_limits.h"
#include "io/tensors/containers.h"
#include "io/tensors/ggml_types.h"
#include "io/tensors/gguf.h"

namespace planish::io {
namespace {

void append_string(std::string& header, std::string_view text) {
  append<std::uint64_t>(header, text.size());
  header += text;
}

bool is_array(const MetadataValue& value) {
  return value.string() == nullptr && (value.numbers() == nullptr || value.numbers()->rank() > 0);
}

bool is_storable(const MetadataValue& value, unsigned depth = 1) {
  if (depth > kNesting.most) return false;
  if (const HostTensor* numbers = value.numbers())
    return numbers->rank() <= 1 && has_code(gguf::kNumberTypes, numbers->dtype());
  return value.arrays() == nullptr || std::ranges::all_of(*value.arrays(), [&](const MetadataValue& item) {
           return is_array(item) && is_storable(item, depth + 1);
         });
}

// Without the leading type, which the items of an array share.
void append_value(std::string& header, const MetadataValue& value) {
  const auto start_array = [&](std::uint32_t type, std::uint64_t count) {
    append<std::uint32_t>(header, type);
    append<std::uint64_t>(header, count);
  };
  if (const HostTensor* numbers = value.numbers()) {
    if (numbers->rank() == 1) start_array(code_for(gguf::kNumberTypes, numbers->dtype()), numbers->size());
    header += as_text(numbers->buffer().bytes());
  } else if (const auto* strings = value.strings()) {
    start_array(gguf::kString, strings->size());
    for (const std::string& item : *strings) append_string(header, item);
  } else if (const auto* arrays = value.arrays()) {
    start_array(gguf::kArray, arrays->size());
    for (const MetadataValue& item : *arrays) append_value(header, item);
  } else {
    append_string(header, *value.string());
  }
}

std::uint32_t type_of(const MetadataValue& value) {
  if (is_array(value)) return gguf::kArray;
  return value.string() != nullptr ? gguf::kString : code_for(gguf::kNumberTypes, value.numbers()->dtype());
}

// Other readers take only a u32 that is a power of two. We also refuse one larger than a huge page.
bool is_usable_alignment(const MetadataValue& value) {
  const auto bytes = static_cast<std::uint64_t>(value.integer().value_or(0));
  return std::has_single_bit(bytes) && bytes <= 2 << 20 && value.numbers()->dtype() == ElementType::u32;
}

Metadata storable_metadata(const Metadata& metadata, const Output& output) {
  Metadata kept;
  std::vector<std::string> dropped;
  for (const auto& [key, value] : metadata) {
    const bool misleads = (key == gguf::kAlignmentKey && !is_usable_alignment(value)) ||
                          (key == gguf::kSplitCountKey && value.integer() > 1);
    if (is_utf8(key) && key.size() <= kNameBytes.most && is_storable(value) && !misleads) {
      kept.emplace_back(key, value);
    } else {
      dropped.push_back(key);
    }
  }
  output.note_dropped_metadata(dropped, "GGUF cannot hold such a value there");
  return kept;
}

}  // namespace

bool gguf_can_hold(ElementType dtype) { return has_code(kGgufTypes, dtype); }

void write_gguf(const TensorFile& file, const Output& output) {
  const Metadata metadata = storable_metadata(file.metadata, output);
  const std::uint64_t alignment = find_integer(metadata, gguf::kAlignmentKey).value_or(gguf::kDefaultAlignment);

  std::string header(gguf::kMagic);
  append<std::uint32_t>(header, 3);
  append<std::uint64_t>(header, file.tensors().size());
  append<std::uint64_t>(header, metadata.size());
  for (const auto& [key, value] : metadata) {
    append_string(header, key);
    append<std::uint32_t>(header, type_of(value));
    append_value(header, value);
  }
  std::uint64_t offset = 0;
  std::vector<std::string> beyond_ggml;
  for (const LazyTensor& tensor : file.tensors()) {
    append_string(header, tensor.name());
    append<std::uint32_t>(header, tensor.shape().size());
    for (std::size_t i = tensor.shape().size(); i-- > 0;) append<std::uint64_t>(header, tensor.shape()[i]);
    append<std::uint32_t>(header, code_for(kGgufTypes, tensor.dtype()));
    append<std::uint64_t>(header, offset);
    offset += tensor.byte_count() + padding(tensor.byte_count(), alignment);
    if (tensor.shape().size() > 4 || tensor.name().size() > 63) beyond_ggml.push_back(tensor.name());
  }
  if (!beyond_ggml.empty()) {
    output.notes.push_back("llama.cpp refuses more than 4 dimensions or 63 bytes of name, as in: " + join(beyond_ggml));
  }
  kHeaderBytes.check(header.size(), {output.name});
  output.write(header.append(padding(header.size(), alignment), '\0'));
  for (const LazyTensor& tensor : file.tensors()) {
    output.write(tensor);
    output.write(std::string(padding(tensor.byte_count(), alignment), '\0'));
  }
}

}  // namespace planish::io
