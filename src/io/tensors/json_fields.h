#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace planish::io {

/// Typed access to a JSON object of settings. It records the keys that were read, so that `finish` can refuse the
/// others. A null counts as absent. A value of the wrong kind is a FormatError that names its key, and so is an absent
/// one that has no `otherwise`.
class JsonFields {
 public:
  /// `object` must outlive this. For messages, `source` is the file and `path` leads to the object, as in
  /// "normalizer.normalizers[0]".
  JsonFields(const nlohmann::json& object, std::string source, std::string path = {});
  /// Takes the object over.
  static JsonFields of(nlohmann::json object, std::string source);

  /// Gives the keys that are absent the values of `defaults`. A null stays.
  void add_defaults(const nlohmann::json& defaults);
  /// Does not count as reading the key.
  bool has(const std::string& key) const;

  /// Null if the key is absent.
  const nlohmann::json* find(const std::string& key);
  bool flag(const std::string& key, std::optional<bool> otherwise = {});
  std::string string(const std::string& key, std::optional<std::string> otherwise = {});
  double number(const std::string& key, std::optional<double> otherwise = {});
  /// Within 32 bits.
  std::int64_t integer(const std::string& key, std::optional<std::int64_t> otherwise = {});
  std::int64_t count(const std::string& key, std::int64_t least, std::int64_t most);
  /// A list of `length` whole numbers from 1 to `most`.
  std::vector<std::int64_t> counts(const std::string& key, std::size_t length, std::int64_t most);
  /// The position in `choices` of the key's value, or of `otherwise`.
  int choice(const std::string& key, std::span<const std::string_view> choices, const std::string& otherwise);
  JsonFields object(const std::string& key);
  /// Empty if the key is absent.
  std::vector<JsonFields> objects(const std::string& key);
  /// The steps of one stage of a tokenizer, with each "Sequence" opened up. A sequence holds its steps in `list`.
  std::vector<JsonFields> steps(const std::string& key, const std::string& list);

  /// Marks keys as read, because they cannot change the result.
  void ignore(std::initializer_list<const char*> keys) { read_.insert(keys.begin(), keys.end()); }
  std::vector<std::string> unread() const;
  /// Throws if a key of `only` has another value here.
  void require(const nlohmann::json& only);
  /// Refuses the first key that was not read or ignored, and is not among the comma-separated `harmless`.
  void finish(std::string_view harmless = {}) const;

  [[noreturn]] void refuse(const std::string& key, std::string_view expected) const;
  /// Refuses the whole object as an unknown `what`.
  [[noreturn]] void refuse_unknown(std::string_view what) const;

 private:
  std::string path_of(const std::string& key) const { return path_.empty() ? key : path_ + "." + key; }

  const nlohmann::json* object_;
  std::shared_ptr<const nlohmann::json> owner_;  ///< Of `object_`, unless the caller keeps that.
  std::string source_;
  std::string path_;
  std::set<std::string> read_;
};

/// The first characters of `value` as JSON, for messages.
std::string excerpt(const nlohmann::json& value);

}  // namespace planish::io
