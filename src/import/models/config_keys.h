#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace planish::importer::models {

/// One object of config.json, with a record of the keys that were read. Each error is a FormatError that names its key.
/// Unless a function says otherwise, a null counts as an absent key, and an absent key without a default is an error.
class ConfigKeys {
 public:
  /// `path` leads from the top of the file to `object`, and ends in a dot unless it is empty. `file` is for
  /// the other files of settings.
  ConfigKeys(nlohmann::json object, std::string model, std::string path = {}, std::string file = "config.json");

  /// True for a null too. Asking does not count as reading.
  bool has(const std::string& key) const { return object_.contains(key); }
  /// Null if the key is absent.
  const nlohmann::json& value(const std::string& key);

  /// From `least`, which is 0 or 1, to 2^31 - 1.
  std::int64_t count(const std::string& key, std::optional<std::int64_t> otherwise = {}, std::int64_t least = 1);
  /// An array of whole numbers from 0 up. Empty if the key is absent.
  std::vector<std::int64_t> counts(const std::string& key);
  /// Above zero, in f32 too.
  double positive(const std::string& key, std::optional<double> otherwise = {});
  /// As `positive`, but null and zero turn the setting off, and give 0.
  double positive_or_off(const std::string& key, double if_absent = 0);
  /// A null is false, as it is in Python.
  bool flag(const std::string& key, bool if_absent);
  std::string text(const std::string& key, const std::string& otherwise);
  /// An empty object if the key is absent.
  ConfigKeys nested(const std::string& key);
  /// Gives an absent key the value that the JSON text `value` has.
  void supply(const std::string& key, std::string_view value);
  /// Replaces or adds the keys that `newer` has.
  void update(const ConfigKeys& newer);
  std::vector<std::string> names() const;
  bool empty() const { return object_.empty(); }

  /// Refuses any other value, as asking for `feature`, which cannot be run.
  void require(const std::string& key, const nlohmann::json& only, std::string_view feature);
  [[noreturn]] void refuse(const std::string& key, std::string_view expected) const;
  /// Refuses each key that was not read, is not null, and is not among the words of `harmless`.
  void refuse_unread(std::string_view harmless) const;

 private:
  nlohmann::json object_;
  std::string model_;
  std::string path_;
  std::string file_;
  std::set<std::string> read_;
};

/// The first two numbers of a version such as "0.18.1". One that is missing is 0.
std::pair<int, int> release_of(std::string_view version);

}  // namespace planish::importer::models
