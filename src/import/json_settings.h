#pragma once

#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <string>

namespace planish::importer {

/// One object of a configuration file, which records the keys that were asked for, so that none is passed over.
/// A value of the wrong kind is a UserError that names its key. A null counts as absent, except in `flag`.
class JsonSettings {
 public:
  /// `place` goes in front of a key in messages: "config.json: model_args."
  JsonSettings(nlohmann::json object, std::string place) : object_(std::move(object)), place_(std::move(place)) {}
  /// Empty without a path.
  static JsonSettings read(const std::optional<std::string>& path);

  /// Gives the keys that are absent the values of `defaults`.
  void add_defaults(const nlohmann::json& defaults);
  bool has(const std::string& key) const { return !peek(key).is_null(); }

  /// Null if the key is absent.
  const nlohmann::json& get(const std::string& key);
  /// Empty if the key is absent.
  JsonSettings object(const std::string& key);
  bool flag(const std::string& key);
  std::string string(const std::string& key, const std::string& otherwise = {});
  double number(const std::string& key, std::optional<double> otherwise = {});
  std::int64_t count(const std::string& key, std::int64_t least, std::int64_t most);
  /// A list of `length` whole numbers from 1 to `most`.
  std::vector<std::int64_t> counts(const std::string& key, std::size_t length, std::int64_t most);
  /// One number for each of red, green and blue, or one for all.
  std::array<float, 3> colours(const std::string& key);
  /// The position in `choices` of the key's value, or of `otherwise`.
  int choice(const std::string& key, std::span<const std::string_view> choices, const std::string& otherwise);
  /// Refuses each key of `only` that has another value here.
  void require(const nlohmann::json& only);

  /// Throws for a key that has a value, was not asked for, and is not among the comma-separated `harmless`.
  void refuse_unread(std::string_view harmless = {}) const;
  [[noreturn]] void refuse(const std::string& key, std::string_view expected) const;

 private:
  const nlohmann::json& peek(const std::string& key) const;

  nlohmann::json object_;
  std::string place_;
  std::set<std::string> read_;
};

}  // namespace planish::importer
