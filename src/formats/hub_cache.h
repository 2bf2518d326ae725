#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/descriptor.h"
#include "formats/hub_settings.h"

namespace planish::formats {

/// One model repository in the cache of the huggingface_hub package:
///
///     models--OWNER--NAME/blobs/ETAG               the contents
///                         blobs/ETAG.incomplete    their start, while they are downloaded
///                         snapshots/COMMIT/FILE    a link to them
///                         .no_exist/COMMIT/FILE    a file that the commit is known to lack
///                         trees/COMMIT.json        all of the commit's files, if the package has listed them
///                         refs/main                the last commit seen
///     .locks/models--OWNER--NAME/ETAG.lock         held by whoever downloads or links the blob
///
/// The caller has checked every name. Each change is atomic, so reading needs no lock.
class HubCache {
 public:
  HubCache(const HubSettings& settings, const std::string& repo);

  std::filesystem::path blob(const std::string& etag) const { return root_ / "blobs" / etag; }
  std::filesystem::path snapshot(const std::string& commit, const std::string& file) const {
    return root_ / "snapshots" / commit / file;
  }
  const std::filesystem::path& root() const { return root_; }

  /// Makes the folder for blobs.
  void create() const;
  std::optional<std::string> main_commit() const;
  void link(const std::string& commit, const std::string& file, const std::string& etag) const;
  bool known_missing(const std::string& commit, const std::string& file) const;

  /// These two are for working offline, so a cache that is read-only goes without.
  void record_main_commit(const std::string& commit) const;
  void record_missing(const std::string& commit, const std::string& file) const;

 private:
  std::filesystem::path root_;
  bool uses_links_;
};

/// A blob's lock, which the package takes too.
class BlobLock {
 public:
  /// Calls `before_waiting` if someone else has it.
  BlobLock(const HubCache& cache, const std::string& etag, const std::function<void()>& before_waiting);
  BlobLock(const BlobLock&) = delete;
  BlobLock& operator=(const BlobLock&) = delete;
  ~BlobLock();

  /// False on a file system without locks, or if the lock's file is closed to this user.
  bool is_held() const { return static_cast<bool>(file_); }

 private:
  Descriptor file_;
};

inline constexpr std::size_t kSha1Digits = 40;

/// Whether `text` is `digits` lower-case hexadecimal digits.
bool is_hex(std::string_view text, std::size_t digits);

}  // namespace planish::formats
