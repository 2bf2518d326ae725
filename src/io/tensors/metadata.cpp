#include "io/tensors/metadata.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/convert.h"
#include "io/tensors/json_text.h"

namespace planish::io {
namespace {

template <class Items, class Spell>
std::string json_items(const Items& items, std::size_t most, Spell spell) {
  std::string text;
  for (std::size_t i = 0; i < std::min(items.size(), most); ++i) {
    if (i > 0) text += ", ";
    text += spell(items[i]);
  }
  return text;
}

template <class T>
std::string json_numbers(const HostTensor& numbers, ElementType as, std::size_t most) {
  return json_items(convert(numbers, as).values<T>(), most, [&](T value) {
    if constexpr (std::is_floating_point_v<T>) {
      return std::isfinite(value) ? fmt::format("{}", value) : fmt::format("\"{}\"", value);
    } else {
      return numbers.dtype() == ElementType::boolean ? fmt::format("{}", value != 0) : fmt::format("{}", value);
    }
  });
}

std::string json_numbers(const HostTensor& numbers, std::size_t most) {
  if (numbers.dtype() == ElementType::f64) return json_numbers<double>(numbers, ElementType::f64, most);
  if (numbers.dtype() == ElementType::u64) return json_numbers<std::uint64_t>(numbers, ElementType::u64, most);
  if (is_float(numbers.dtype())) return json_numbers<float>(numbers, ElementType::f32, most);
  return json_numbers<std::int64_t>(numbers, ElementType::i64, most);
}

}  // namespace

std::optional<std::int64_t> MetadataValue::integer() const {
  const HostTensor* value = numbers();
  if (value == nullptr || value->rank() != 0 || !is_integer(value->dtype())) return std::nullopt;
  return convert(*value, ElementType::i64).values<std::int64_t>()[0];
}

std::string MetadataValue::type_name() const {
  if (const HostTensor* value = numbers()) {
    return value->rank() == 0 ? std::string(name_of(value->dtype())) : describe(value->dtype(), value->shape());
  }
  if (const auto* items = strings()) return fmt::format("string[{}]", items->size());
  if (const auto* items = arrays()) return fmt::format("array[{}]", items->size());
  return "string";
}

std::string MetadataValue::to_json(std::size_t most) const {
  if (const HostTensor* value = numbers()) {
    return value->rank() == 0 ? json_numbers(*value, 1) : "[" + json_numbers(*value, most) + "]";
  }
  if (const auto* items = strings()) return "[" + json_items(*items, most, json_string) + "]";
  if (const auto* items = arrays()) {
    return "[" + json_items(*items, most, [&](const MetadataValue& item) { return item.to_json(most); }) + "]";
  }
  return json_string(std::get<std::string>(content));
}

const MetadataValue* find_key(const Metadata& metadata, std::string_view key) {
  const auto entry = std::ranges::find(metadata, key, &Metadata::value_type::first);
  return entry == metadata.end() ? nullptr : &entry->second;
}

std::optional<std::int64_t> find_integer(const Metadata& metadata, std::string_view key) {
  const MetadataValue* value = find_key(metadata, key);
  return value == nullptr ? std::nullopt : value->integer();
}

void set_key(Metadata& metadata, std::string_view key, MetadataValue value) {
  const auto entry = std::ranges::find(metadata, key, &Metadata::value_type::first);
  if (entry == metadata.end()) {
    metadata.emplace_back(key, std::move(value));
  } else {
    entry->second = std::move(value);
  }
}

void erase_key(Metadata& metadata, std::string_view key) {
  std::erase_if(metadata, [&](const auto& entry) { return entry.first == key; });
}

Metadata without_repeats(const Metadata& metadata) {
  Metadata unique;
  std::map<std::string_view, std::size_t> positions;
  for (const auto& entry : metadata) {
    const auto [position, is_new] = positions.emplace(entry.first, unique.size());
    (is_new ? unique.emplace_back() : unique[position->second]) = entry;
  }
  return unique;
}

}  // namespace planish::io
