#include "import/json_settings.h"

#include <cfloat>

#include "base/error.h"
#include "base/text.h"
#include "import/models/importers.h"

namespace planish::importer {
namespace {

bool is_count(const nlohmann::json& value, std::int64_t least, std::int64_t most) {
  return value.is_number_integer() && value.get<double>() >= static_cast<double>(least) &&
         value.get<double>() <= static_cast<double>(most);
}

}  // namespace

JsonSettings JsonSettings::read(const std::optional<std::string>& path) {
  return {path ? models::read_json(*path) : nlohmann::json::object(), path.value_or("") + ": "};
}

void JsonSettings::add_defaults(const nlohmann::json& defaults) {
  for (const auto& [key, value] : defaults.items()) object_.emplace(key, value);
}

const nlohmann::json& JsonSettings::peek(const std::string& key) const {
  static const nlohmann::json kAbsent;
  const auto found = object_.find(key);
  return found == object_.end() ? kAbsent : *found;
}

const nlohmann::json& JsonSettings::get(const std::string& key) {
  read_.insert(key);
  return peek(key);
}

JsonSettings JsonSettings::object(const std::string& key) {
  const nlohmann::json& value = get(key);
  if (!value.is_null() && !value.is_object()) refuse(key, "an object");
  return {value.is_null() ? nlohmann::json::object() : value, place_ + key + "."};
}

bool JsonSettings::flag(const std::string& key) {
  const nlohmann::json& value = get(key);
  if (!value.is_null() && !value.is_boolean()) refuse(key, "true or false");
  return value.is_boolean() && value.get<bool>();
}

std::string JsonSettings::string(const std::string& key, const std::string& otherwise) {
  const nlohmann::json& value = get(key);
  if (!value.is_null() && !value.is_string()) refuse(key, "a string");
  return value.is_null() ? otherwise : value.get<std::string>();
}

double JsonSettings::number(const std::string& key, std::optional<double> otherwise) {
  const nlohmann::json& value = get(key);
  if (value.is_null() && otherwise) return *otherwise;
  if (!value.is_number()) refuse(key, "a number");
  return value;
}

std::int64_t JsonSettings::count(const std::string& key, std::int64_t least, std::int64_t most) {
  if (!is_count(get(key), least, most)) refuse(key, fmt::format("a whole number from {} to {}", least, most));
  return peek(key);
}

std::vector<std::int64_t> JsonSettings::counts(const std::string& key, std::size_t length, std::int64_t most) {
  const nlohmann::json& list = get(key);
  const auto fits = [&](const nlohmann::json& each) { return is_count(each, 1, most); };
  if (!list.is_array() || list.size() != length || !std::ranges::all_of(list, fits))
    refuse(key, fmt::format("{} whole numbers from 1 to {}", length, most));
  return list;
}

std::array<float, 3> JsonSettings::colours(const std::string& key) {
  const nlohmann::json list = get(key).is_array() ? peek(key) : nlohmann::json::array({peek(key)});
  const auto fits = [](const nlohmann::json& each) {
    return each.is_number() && std::abs(each.get<double>()) <= FLT_MAX;
  };
  if ((list.size() != 1 && list.size() != 3) || !std::ranges::all_of(list, fits))
    refuse(key, "one number, or one for each of red, green and blue");
  return {list.front(), list[list.size() / 2], list.back()};
}

int JsonSettings::choice(const std::string& key, std::span<const std::string_view> choices,
                         const std::string& otherwise) {
  const auto found = std::ranges::find(choices, string(key, otherwise));
  if (found == choices.end()) refuse(key, "one of " + join(choices));
  return static_cast<int>(found - choices.begin());
}

void JsonSettings::require(const nlohmann::json& only) {
  for (const auto& [key, value] : only.items()) {
    if (!get(key).is_null() && peek(key) != value) refuse(key, value.dump() + ", since no other is built");
  }
}

void JsonSettings::refuse_unread(std::string_view harmless) const {
  const std::vector<std::string> listed = split(harmless, ',');
  for (const auto& [key, value] : object_.items()) {
    if (value.is_null() || read_.contains(key) || std::ranges::count(listed, key) > 0) continue;
    throw UserError("{}{} is a setting that Planish does not know; remove it if it changes nothing", place_, key);
  }
}

void JsonSettings::refuse(const std::string& key, std::string_view expected) const {
  constexpr bool kInAscii = true;
  throw UserError("{}{} is {}; expected {}", place_, key,
                  has(key) ? peek(key).dump(-1, ' ', kInAscii).substr(0, 100) : "missing", expected);
}

}  // namespace planish::importer
