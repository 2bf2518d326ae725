#include "tosa/config.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "io/tensors/json_text.h"

namespace planish::tosa {

using Json = nlohmann::json;

Config Config::parse(std::string_view text) {
  return {std::make_shared<const Json>(io::parse_json_object(text, {"the config"})), "$"};
}

const Json& Config::json() const {
  if (!value_) throw UserError("{} is missing", path_);
  return *value_;
}

void Config::refuse(std::string_view expected) const {
  constexpr std::size_t kLongestQuote = 80;
  throw UserError("{} is {}; expected {}", path_,
                  value_ ? value_->dump(-1, ' ', true).substr(0, kLongestQuote) : "missing", expected);
}

Config Config::operator[](const std::string& key) const {
  if (value_ && !value_->is_object()) refuse("an object");
  const std::string path = fmt::format("{}.{}", path_, key);
  if (!value_ || !value_->contains(key)) return {nullptr, path};
  return {{value_, &value_->at(key)}, path};
}

std::vector<Config> Config::items() const {
  if (!json().is_array()) refuse("an array");
  std::vector<Config> all;
  for (const Json& item : *value_) all.push_back({{value_, &item}, fmt::format("{}[{}]", path_, all.size())});
  return all;
}

std::string Config::text() const {
  if (!json().is_string()) refuse("a string");
  return value_->get<std::string>();
}

const TosaType& Config::type() const {
  const std::string name = text();
  try {
    return find_type(name);
  } catch (const UserError& error) {
    throw UserError("{}: {}", path_, error.what());
  }
}

double Config::number() const {
  if (!json().is_number()) refuse("a number");
  return value_->get<double>();
}

std::uint64_t Config::bits() const {
  if (json().is_number_integer()) return value_->get<std::uint64_t>();
  const double real = number();
  if (real != std::trunc(real) || std::abs(real) >= 0x1p63) refuse("a whole number");
  return static_cast<std::int64_t>(real);
}

std::int64_t Config::integer(std::int64_t lowest, std::int64_t highest) const {
  const auto value = static_cast<std::int64_t>(bits());
  if (value < lowest || value > highest || (value < 0 && value_->is_number_unsigned()))
    refuse(fmt::format("{} to {}", lowest, highest));
  return value;
}

bool Config::flag() const {
  if (value_ && !value_->is_boolean()) refuse("true or false");
  return value_ && value_->get<bool>();
}

}  // namespace planish::tosa
