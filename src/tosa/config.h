// Reading a config, with errors that say where.
#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "tosa/types.h"

namespace planish::tosa {

/// A JSON value and its path, or the absence of one. Reading a value of another kind throws UserError.
class Config {
 public:
  static Config parse(std::string_view text);

  explicit operator bool() const { return value_ != nullptr; }
  const nlohmann::json& json() const;

  /// The value under `key`, which may be an absent Config.
  Config operator[](const std::string& key) const;
  /// The value under `key`, or if only the spelling `other` is there, under that.
  Config either(const std::string& key, const std::string& other) const {
    return (*this)[other] && !(*this)[key] ? (*this)[other] : (*this)[key];
  }
  std::vector<Config> items() const;

  std::string text() const;
  const TosaType& type() const;
  double number() const;
  double number_or(double otherwise) const { return value_ ? number() : otherwise; }
  /// The 64 bits of a whole number, which may be written with a sign or without.
  std::uint64_t bits() const;
  std::int64_t integer(std::int64_t lowest = INT64_MIN, std::int64_t highest = INT64_MAX) const;
  /// False if the value is absent.
  bool flag() const;

  [[noreturn]] void refuse(std::string_view expected) const;

 private:
  Config(std::shared_ptr<const nlohmann::json> value, std::string path)
      : value_(std::move(value)), path_(std::move(path)) {}

  std::shared_ptr<const nlohmann::json> value_;
  std::string path_;
};

}  // namespace planish::tosa
