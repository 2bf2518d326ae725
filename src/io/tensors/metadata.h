#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/tensor.h"

namespace planish::io {

/// A string, a typed number or array of numbers (a HostTensor of rank 0 or 1), an array of strings, or an array of
/// arrays. Strings are bytes: an old vocabulary splits characters between tokens.
struct MetadataValue {
  std::variant<std::string, HostTensor, std::vector<std::string>, std::vector<MetadataValue>> content;

  template <class T>
  static MetadataValue number(ElementType dtype, T value) {
    return {HostTensor::of<T>(dtype, {}, {value})};
  }

  /// Null or nothing if the value is of another kind.
  const std::string* string() const { return std::get_if<std::string>(&content); }
  const HostTensor* numbers() const { return std::get_if<HostTensor>(&content); }
  const std::vector<std::string>* strings() const { return std::get_if<std::vector<std::string>>(&content); }
  const std::vector<MetadataValue>* arrays() const { return std::get_if<std::vector<MetadataValue>>(&content); }
  std::optional<std::int64_t> integer() const;

  /// "string", "u32", "f32[32000]", "string[3]", "array[2]"
  std::string type_name() const;
  /// Arrays stop after `most` items. What JSON cannot hold becomes a string: "nan", "inf", or a byte as `\xNN`.
  std::string to_json(std::size_t most = SIZE_MAX) const;
};

/// In the order of the file.
using Metadata = std::vector<std::pair<std::string, MetadataValue>>;

const MetadataValue* find_key(const Metadata& metadata, std::string_view key);
std::optional<std::int64_t> find_integer(const Metadata& metadata, std::string_view key);
void set_key(Metadata& metadata, std::string_view key, MetadataValue value);
void erase_key(Metadata& metadata, std::string_view key);
/// Each key once, at its first place and with its last value. Unlike a `set_key` for each, this is not quadratic.
Metadata without_repeats(const Metadata& metadata);

}  // namespace planish::io
