#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/descriptor.h"
#include "io/hub/hub_settings.h"

namespace planish::io {

/// One model repository in the cache of the huggingface_hub package:
///
///     models--OWNER--NAME/blobs/ETAG               the contents
///                         blobs/ETAG.incomplete    their start, while they are downloaded
///                         snapshots/COMMIT/FILE    a link to them
///                         .no_exist/COMMIT/FILE    a file that the commit is known to lack
///                         trees/COMMIT.json        all of the commit's files, if the package has listed them
///                         refs/REVISION            the last commit seen
///                         .planish/sound/ETAG      the size and time that a large blob had when its hash was checked
///                         .planish/404/COMMIT/FILE a file that a mirror did not serve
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
  std::optional<std::string> commit_of(const std::string& revision) const;
  /// The name of the blob that a snapshot's file links to. Empty if it is no link.
  std::string etag_of(const std::string& commit, const std::string& file) const;
  /// True if `path` is a file and, if `etag` is a checksum, matches it. A large file is read only if it has changed
  /// since the last check, and not at all in a read-only cache, where every start would have to read it again.
  bool is_sound(const std::filesystem::path& path, const std::string& etag) const;
  void link(const std::string& commit, const std::string& file, const std::string& etag) const;
  bool known_missing(const std::string& commit, const std::string& file) const;
  bool was_not_served(const std::string& commit, const std::string& file) const;

  /// A record only spares later calls some work, so a failure to write one, as in a read-only cache, is ignored.
  void record_commit(const std::string& revision, const std::string& commit) const;
  void record_sound(const std::filesystem::path& path, const std::string& etag) const;
  void record_not_served(const std::string& commit, const std::string& file) const;
  void record_missing(const std::string& commit, const std::string& file) const;

 private:
  std::filesystem::path stamp_for(const std::filesystem::path& path, const std::string& etag) const;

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
  FileDescriptor file_;
};

inline constexpr std::size_t kSha1Digits = 40;

/// True if `text` consists of exactly `digits` lower-case hexadecimal digits.
bool is_hex(std::string_view text, std::size_t digits);

}  // namespace planish::io
