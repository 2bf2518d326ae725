#include "io/tensors/json_fields.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "io/error.h"

namespace planish::io {
namespace {

bool is_count(const nlohmann::json& value, std::int64_t least, std::int64_t most) {
  return value.is_number_integer() && value.get<double>() >= static_cast<double>(least) &&
         value.get<double>() <= static_cast<double>(most);
}

}  // namespace

std::string excerpt(const nlohmann::json& value) { return value.dump(-1, ' ', true).substr(0, 400); }

JsonFields::JsonFields(const nlohmann::json& object, std::string source, std::string path)
    : object_(&object), source_(std::move(source)), path_(std::move(path)) {
  if (!object.is_object())
    throw bad_file(Cause::malformed, {source_}, "{} is {}; expected an object", path_, excerpt(object));
}

JsonFields JsonFields::of(nlohmann::json object, std::string source) {
  const auto owner = std::make_shared<const nlohmann::json>(std::move(object));
  JsonFields fields(*owner, std::move(source));
  fields.owner_ = owner;
  return fields;
}

void JsonFields::add_defaults(const nlohmann::json& defaults) {
  const auto merged = std::make_shared<nlohmann::json>(defaults);
  merged->update(*object_);
  object_ = merged.get();
  owner_ = merged;
}

bool JsonFields::has(const std::string& key) const { return object_->contains(key) && !object_->at(key).is_null(); }

const nlohmann::json* JsonFields::find(const std::string& key) {
  read_.insert(key);
  return has(key) ? &object_->at(key) : nullptr;
}

bool JsonFields::flag(const std::string& key, std::optional<bool> otherwise) {
  const nlohmann::json* value = find(key);
  if (!value && otherwise) return *otherwise;
  if (!value || !value->is_boolean()) refuse(key, "true or false");
  return value->get<bool>();
}

std::string JsonFields::string(const std::string& key, std::optional<std::string> otherwise) {
  const nlohmann::json* value = find(key);
  if (!value && otherwise) return *otherwise;
  if (!value || !value->is_string()) refuse(key, "a string");
  return value->get<std::string>();
}

double JsonFields::number(const std::string& key, std::optional<double> otherwise) {
  const nlohmann::json* value = find(key);
  if (!value && otherwise) return *otherwise;
  if (!value || !value->is_number()) refuse(key, "a number");
  return value->get<double>();
}

std::int64_t JsonFields::integer(const std::string& key, std::optional<std::int64_t> otherwise) {
  if (!find(key) && otherwise) return *otherwise;
  const double value = number(key);
  if (std::abs(value) > INT32_MAX || value != std::trunc(value)) refuse(key, "a whole number that fits 32 bits");
  return static_cast<std::int64_t>(value);
}

std::int64_t JsonFields::count(const std::string& key, std::int64_t least, std::int64_t most) {
  const nlohmann::json* value = find(key);
  if (!value || !is_count(*value, least, most)) refuse(key, fmt::format("a whole number from {} to {}", least, most));
  return *value;
}

std::vector<std::int64_t> JsonFields::counts(const std::string& key, std::size_t length, std::int64_t most) {
  const nlohmann::json* list = find(key);
  const auto fits = [&](const nlohmann::json& each) { return is_count(each, 1, most); };
  if (!list || !list->is_array() || list->size() != length || !std::ranges::all_of(*list, fits))
    refuse(key, fmt::format("{} whole numbers from 1 to {}", length, most));
  return *list;
}

int JsonFields::choice(const std::string& key, std::span<const std::string_view> choices,
                       const std::string& otherwise) {
  const auto found = std::ranges::find(choices, string(key, otherwise));
  if (found == choices.end()) refuse(key, "one of " + join(choices));
  return static_cast<int>(found - choices.begin());
}

JsonFields JsonFields::object(const std::string& key) {
  const nlohmann::json* value = find(key);
  if (!value) refuse(key, "an object");
  JsonFields inner(*value, source_, path_of(key));
  inner.owner_ = owner_;
  return inner;
}

std::vector<JsonFields> JsonFields::objects(const std::string& key) {
  const nlohmann::json* list = find(key);
  if (!list) return {};
  if (!list->is_array()) refuse(key, "a list");
  std::vector<JsonFields> items;
  items.reserve(list->size());
  for (const nlohmann::json& item : *list)
    items.emplace_back(item, source_, fmt::format("{}[{}]", path_of(key), items.size())).owner_ = owner_;
  return items;
}

std::vector<JsonFields> JsonFields::steps(const std::string& key, const std::string& list) {
  constexpr std::size_t kMostSteps = 32;
  std::vector<JsonFields> found;
  const auto add = [&](const auto& self, JsonFields step) -> void {
    if (step.string("type") != "Sequence") {
      found.push_back(std::move(step));
      return;
    }
    for (JsonFields& inner : step.objects(list)) self(self, std::move(inner));
    step.finish();
  };
  if (find(key)) add(add, object(key));
  if (found.size() > kMostSteps) refuse(key, fmt::format("at most {} steps", kMostSteps));
  return found;
}

std::vector<std::string> JsonFields::unread() const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : object_->items()) {
    if (!value.is_null() && !read_.contains(key)) keys.push_back(key);
  }
  return keys;
}

void JsonFields::require(const nlohmann::json& only) {
  for (const auto& [key, value] : only.items()) {
    const nlohmann::json* given = find(key);
    if (given && *given != value) refuse(key, value.dump() + ", since no other is built");
  }
}

void JsonFields::finish(std::string_view harmless) const {
  for (const std::string& key : unread()) {
    if (!harmless.empty() && std::ranges::count(split(harmless, ','), key) > 0) continue;
    throw bad_file(Cause::unsupported, {source_},
                   "unknown key {}, which may change the result; remove it if it does not", path_of(key));
  }
}

void JsonFields::refuse(const std::string& key, std::string_view expected) const {
  throw bad_file(Cause::unsupported, {source_}, "{} is {}; expected {}", path_of(key),
                 object_->contains(key) ? excerpt(object_->at(key)) : "missing", expected);
}

void JsonFields::refuse_unknown(std::string_view what) const {
  throw bad_file(Cause::unsupported, {source_}, "unknown {} at {}: {}", what, path_, excerpt(*object_));
}

}  // namespace planish::io
