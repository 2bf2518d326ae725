#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace planish::formats {

/// The variable's value, or `fallback` if it is unset or empty.
std::string environment(const char* name, const std::string& fallback = {});

/// Where huggingface_hub keeps its token and, by default, its cache.
std::filesystem::path hub_home();

/// One model repository in the cache of the huggingface_hub package:
///
///     models--OWNER--NAME/blobs/ETAG               the contents
///                         snapshots/COMMIT/FILE    a link to them
///                         .no_exist/COMMIT/FILE    a file that the commit is known to lack
///                         refs/main                the last commit seen
///
/// The caller has checked every name. Each change is atomic, so processes may share the cache without a lock.
class HubCache {
 public:
  explicit HubCache(const std::string& repo);

  std::filesystem::path blob(const std::string& etag) const { return root_ / "blobs" / etag; }
  std::filesystem::path snapshot(const std::string& commit, const std::string& file) const {
    return root_ / "snapshots" / commit / file;
  }
  const std::filesystem::path& root() const { return root_; }

  std::optional<std::string> main_commit() const;
  void set_main_commit(const std::string& commit) const;
  void link(const std::string& commit, const std::string& file, const std::string& etag) const;
  bool known_missing(const std::string& commit, const std::string& file) const;
  void record_missing(const std::string& commit, const std::string& file) const;

 private:
  std::filesystem::path root_;
};

/// Whether `text` is `digits` lower-case hexadecimal digits.
bool is_hex(std::string_view text, std::size_t digits);

}  // namespace planish::formats
