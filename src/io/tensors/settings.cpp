#include "io/tensors/settings.h"

#include <cmath>

#include "base/convert.h"
#include "io/error.h"

namespace planish::io {
namespace {

template <class T>
std::vector<T> values_as(const HostTensor& numbers, ElementType dtype) {
  const HostTensor converted = convert(numbers, dtype);
  const std::span<const T> values = converted.values<T>();
  return {values.begin(), values.end()};
}

}  // namespace

const MetadataValue* Settings::find(std::string_view key) const {
  return find_key(*metadata_, prefix_ + std::string(key));
}

void Settings::refuse(std::string_view key, std::string_view expected) const {
  const MetadataValue* value = find(key);
  throw bad_file(Cause::malformed, {source_}, "{}{} is {}; expected {}", prefix_, key,
                 value ? value->to_json(4).substr(0, 100) : "missing", expected);
}

std::string Settings::string(std::string_view key, std::optional<std::string> otherwise) const {
  const MetadataValue* value = find(key);
  if (!value && otherwise) return *otherwise;
  if (!value || !value->string()) refuse(key, "a string");
  return *value->string();
}

double Settings::number(std::string_view key, std::optional<double> otherwise) const {
  if (!has(key) && otherwise) return *otherwise;
  const std::vector<double> values = numbers(key);
  if (values.size() != 1 || !std::isfinite(values[0])) refuse(key, "one finite number");
  return values[0];
}

bool Settings::flag(std::string_view key, bool otherwise) const { return number(key, otherwise ? 1 : 0) != 0; }

std::int64_t Settings::count(std::string_view key, std::optional<std::int64_t> otherwise, std::int64_t least) const {
  if (!has(key) && otherwise) return *otherwise;
  // Some writers repeat a count for each layer.
  const std::vector<std::int64_t> values = integers(key);
  if (values.empty() || std::ranges::count(values, values[0]) != std::ssize(values) || values[0] < least ||
      values[0] > INT32_MAX) {
    refuse(key, fmt::format("one whole number, of at least {}", least));
  }
  return values[0];
}

std::vector<std::string> Settings::strings(std::string_view key) const {
  const MetadataValue* value = find(key);
  if (!value || (value->numbers() && value->numbers()->size() == 0)) return {};
  if (!value->strings()) refuse(key, "a list of strings");
  return *value->strings();
}

std::vector<double> Settings::numbers(std::string_view key) const {
  const MetadataValue* value = find(key);
  if (!value) return {};
  if (!value->numbers()) refuse(key, "numbers");
  return values_as<double>(*value->numbers(), ElementType::f64);
}

std::vector<std::int64_t> Settings::integers(std::string_view key) const {
  const MetadataValue* value = find(key);
  if (!value) return {};
  if (!value->numbers() || !is_integer(value->numbers()->dtype())) refuse(key, "whole numbers");
  return values_as<std::int64_t>(*value->numbers(), ElementType::i64);
}

}  // namespace planish::io
