#include "io/tensors/contents.h"

#include "base/convert.h"
#include "io/tensors/conversion.h"

namespace planish::io {
namespace {

template <class T, class Make>
std::vector<HeaderValue> numbers_as(const HostTensor& numbers, ElementType dtype, Make make) {
  const HostTensor converted = convert(numbers, dtype);
  std::vector<HeaderValue> values(converted.size());
  std::ranges::transform(converted.values<T>(), values.begin(), make);
  return values;
}

std::vector<HeaderValue> plain_numbers(const HostTensor& numbers) {
  using enum ElementType;
  if (numbers.dtype() == boolean)
    return numbers_as<std::uint8_t>(numbers, boolean, [](std::uint8_t value) { return HeaderValue{value != 0}; });
  if (numbers.dtype() == u64) {
    return numbers_as<std::uint64_t>(numbers, u64, [](std::uint64_t value) {
      return value > INT64_MAX ? HeaderValue{value} : HeaderValue{static_cast<std::int64_t>(value)};
    });
  }
  if (is_integer(numbers.dtype()))
    return numbers_as<std::int64_t>(numbers, i64, [](std::int64_t value) { return HeaderValue{value}; });
  return numbers_as<double>(numbers, f64, [](double value) { return HeaderValue{value}; });
}

HeaderValue plain_value(const MetadataValue& value) {
  if (const std::string* text = value.string()) return {*text};
  std::vector<HeaderValue> items;
  if (const HostTensor* numbers = value.numbers()) {
    items = plain_numbers(*numbers);
    if (numbers->rank() == 0) return items.front();
  } else if (const auto* texts = value.strings()) {
    for (const std::string& text : *texts) items.push_back({text});
  } else {
    for (const MetadataValue& item : *value.arrays()) items.push_back(plain_value(item));
  }
  return {std::move(items)};
}

void add_keys_under(const std::string& prefix, const Metadata& metadata, HeaderValues& values) {
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(prefix)) values.emplace(key.substr(prefix.size()), plain_value(value));
  }
}

}  // namespace

HeaderValues metadata_of(const TensorFile& file) {
  HeaderValues values;
  add_keys_under("", file.metadata, values);
  return values;
}

std::string architecture_of(const TensorFile& file) {
  const MetadataValue* name = find_key(file.metadata, "general.architecture");
  return name && name->string() ? *name->string() : "";
}

HeaderValues hyperparameters_of(const TensorFile& file) {
  HeaderValues values;
  if (const std::string name = architecture_of(file); !name.empty()) add_keys_under(name + ".", file.metadata, values);
  add_keys_under("adapter.lora.", file.metadata, values);
  return values;
}

std::vector<VocabularyEntry> vocabulary_of(const TensorFile& file) {
  const MetadataValue* tokens = find_key(file.metadata, "tokenizer.ggml.tokens");
  if (!tokens) return {};
  if (!tokens->strings()) {
    throw bad_file(Cause::malformed, {file.name}, "tokenizer.ggml.tokens is {}; expected a list of strings",
                   tokens->type_name());
  }
  std::vector<VocabularyEntry> entries;
  for (const std::string& text : *tokens->strings()) entries.push_back({text});
  const MetadataValue* scores = find_key(file.metadata, "tokenizer.ggml.scores");
  if (!scores) return entries;
  if (!scores->numbers() || scores->numbers()->shape() != Extents{std::ssize(entries)}) {
    throw bad_file(Cause::malformed, {file.name}, "tokenizer.ggml.scores is {}; expected one for each of {} tokens",
                   scores->type_name(), entries.size());
  }
  const HostTensor floats = convert(*scores->numbers(), ElementType::f32);
  for (std::size_t i = 0; i < entries.size(); ++i) entries[i].score = floats.values<float>()[i];
  return entries;
}

ElementType value_type(ElementType stored) {
  if (stored <= ElementType::c64) return stored;
  return stored == ElementType::c128 ? ElementType::c64 : ElementType::f32;
}

LazyTensor as_values(const LazyTensor& tensor, const std::string& file) {
  const ElementType dtype = value_type(tensor.dtype());
  return dtype == tensor.dtype() ? tensor : cast(tensor, dtype, file);
}

std::pair<ElementType, Extents> array_form(const LazyTensor& tensor) {
  if (value_type(tensor.dtype()) == tensor.dtype()) return {tensor.dtype(), tensor.shape()};
  Extents shape = tensor.shape().empty() ? Extents{1} : tensor.shape();
  // The row is measured on its own, since an empty tensor may have rows too long to count.
  shape.back() = static_cast<std::int64_t>(checked_byte_size(tensor.dtype(), {shape.back()}, {"", tensor.name()}));
  return {ElementType::u8, shape};
}

}  // namespace planish::io
