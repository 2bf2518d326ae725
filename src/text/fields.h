#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace planish::text {

/// Typed access to a JSON object, which records the keys that were read so that no other is passed over.
/// A null counts as absent. A value of the wrong kind is a UserError that names its key, and so is an absent one that
/// has no `otherwise`. The object must outlive this.
class Fields {
 public:
  /// For messages, `source` is the file and `path` leads to the object, as in "normalizer.normalizers[0]".
  Fields(const nlohmann::json& object, std::string source, std::string path = {});

  /// Null if the key is absent.
  const nlohmann::json* find(const std::string& key);
  bool flag(const std::string& key, std::optional<bool> otherwise = {});
  std::string string(const std::string& key, std::optional<std::string> otherwise = {});
  double number(const std::string& key, std::optional<double> otherwise = {});
  /// Within 32 bits.
  std::int64_t integer(const std::string& key, std::optional<std::int64_t> otherwise = {});
  Fields object(const std::string& key);
  /// Empty if the key is absent.
  std::vector<Fields> objects(const std::string& key);
  /// The steps of one stage of a tokenizer, with each "Sequence" opened up. A sequence holds its steps in `list`.
  std::vector<Fields> steps(const std::string& key, const std::string& list);

  /// Lists keys as harmless.
  void ignore(std::initializer_list<const char*> keys) { read_.insert(keys.begin(), keys.end()); }
  std::vector<std::string> unread() const;
  /// Refuses the first key that was neither read nor ignored.
  void finish() const;

  [[noreturn]] void refuse(const std::string& key, std::string_view expected) const;
  /// Refuses the whole object as an unknown `what`.
  [[noreturn]] void refuse_unknown(std::string_view what) const;

 private:
  std::string path_of(const std::string& key) const { return path_.empty() ? key : path_ + "." + key; }

  const nlohmann::json* object_;
  std::string source_;
  std::string path_;
  std::set<std::string> read_;
};

/// The start of `value` in print, for messages.
std::string excerpt(const nlohmann::json& value);

}  // namespace planish::text
