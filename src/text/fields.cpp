#include "text/fields.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace planish::text {

std::string excerpt(const nlohmann::json& value) { return value.dump(-1, ' ', true).substr(0, 400); }

Fields::Fields(const nlohmann::json& object, std::string source, std::string path)
    : object_(&object), source_(std::move(source)), path_(std::move(path)) {
  if (!object.is_object()) throw UserError("{}: {} is {}; expected an object", source_, path_, excerpt(object));
}

const nlohmann::json* Fields::find(const std::string& key) {
  read_.insert(key);
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

bool Fields::flag(const std::string& key, std::optional<bool> otherwise) {
  const nlohmann::json* value = find(key);
  if (!value && otherwise) return *otherwise;
  if (!value || !value->is_boolean()) refuse(key, "true or false");
  return value->get<bool>();
}

std::string Fields::string(const std::string& key, std::optional<std::string> otherwise) {
  const nlohmann::json* value = find(key);
  if (!value && otherwise) return *otherwise;
  if (!value || !value->is_string()) refuse(key, "a string");
  return value->get<std::string>();
}

double Fields::number(const std::string& key, std::optional<double> otherwise) {
  const nlohmann::json* value = find(key);
  if (!value && otherwise) return *otherwise;
  if (!value || !value->is_number()) refuse(key, "a number");
  return value->get<double>();
}

std::int64_t Fields::integer(const std::string& key, std::optional<std::int64_t> otherwise) {
  if (!find(key) && otherwise) return *otherwise;
  const double value = number(key);
  if (std::abs(value) > INT32_MAX || value != std::trunc(value)) refuse(key, "a whole number that fits 32 bits");
  return static_cast<std::int64_t>(value);
}

Fields Fields::object(const std::string& key) {
  const nlohmann::json* value = find(key);
  if (!value) refuse(key, "an object");
  return {*value, source_, path_of(key)};
}

std::vector<Fields> Fields::objects(const std::string& key) {
  const nlohmann::json* list = find(key);
  if (!list) return {};
  if (!list->is_array()) refuse(key, "a list");
  std::vector<Fields> items;
  items.reserve(list->size());
  for (const nlohmann::json& item : *list)
    items.emplace_back(item, source_, fmt::format("{}[{}]", path_of(key), items.size()));
  return items;
}

std::vector<Fields> Fields::steps(const std::string& key, const std::string& list) {
  constexpr std::size_t kMostSteps = 32;
  std::vector<Fields> found;
  const auto add = [&](const auto& self, Fields step) -> void {
    if (step.string("type") != "Sequence") {
      found.push_back(std::move(step));
      return;
    }
    for (Fields& inner : step.objects(list)) self(self, std::move(inner));
    step.finish();
  };
  if (find(key)) add(add, object(key));
  if (found.size() > kMostSteps) refuse(key, fmt::format("at most {} steps", kMostSteps));
  return found;
}

std::vector<std::string> Fields::unread() const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : object_->items()) {
    if (!value.is_null() && !read_.contains(key)) keys.push_back(key);
  }
  return keys;
}

void Fields::finish() const {
  if (const std::vector<std::string> keys = unread(); !keys.empty()) {
    throw UserError("{}: unknown key {}, which may change the tokens; remove it if it does not", source_,
                    path_of(keys[0]));
  }
}

void Fields::refuse(const std::string& key, std::string_view expected) const {
  throw UserError("{}: {} is {}; expected {}", source_, path_of(key),
                  object_->contains(key) ? excerpt(object_->at(key)) : "missing", expected);
}

void Fields::refuse_unknown(std::string_view what) const {
  throw UserError("{}: unknown {} at {}: {}", source_, what, path_, excerpt(*object_));
}

}  // namespace planish::text
