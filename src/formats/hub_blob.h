#pragma once

#include <sha2.h>

#include <filesystem>
#include <string>

#include "base/descriptor.h"

namespace planish::formats {

/// A blob that is being downloaded, in a file beside its place.
///
/// A blob is named by its ETag: a large file's is its SHA-256, and a small one's is its name as a Git object. A mirror
/// may use other tags, which prove nothing, so such a download is never put together from parts.
class PartialBlob {
 public:
  /// With the blob's lock, this goes on from what an earlier process left, and leaves what it has for a later one.
  PartialBlob(std::filesystem::path blob, bool is_locked);
  PartialBlob(const PartialBlob&) = delete;
  PartialBlob& operator=(const PartialBlob&) = delete;
  ~PartialBlob();

  bool has_checksum() const;
  std::uint64_t size() const { return size_; }
  void append(std::string_view piece);
  void clear();
  /// Puts the blob in its place, or returns false if it does not match its checksum.
  bool commit();

 private:
  void count(std::string_view piece);
  bool matches() const;

  std::filesystem::path blob_;
  std::string etag_;
  bool is_resumable_;
  std::string path_;
  Descriptor file_;
  std::uint64_t size_ = 0;
  SHA2_CTX sha256_{};
};

}  // namespace planish::formats
