#pragma once

#include <sha2.h>

#include <filesystem>
#include <string>

#include "base/descriptor.h"

namespace planish::io {

/// A blob is named by its ETag: a large file's is its SHA-256, and a small one's is its name as a Git object. A mirror
/// may use other tags, which prove nothing.
bool is_checksum(std::string_view etag);
/// Reads the whole file, and compares it with an ETag that is a checksum.
bool has_contents(const std::string& path, const std::string& etag);
/// Waits until the disk has a file, or the names in a folder.
void make_durable(const std::string& path);

/// A blob that is being downloaded, in a file beside its place. Without a checksum it is never put together from parts.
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
  /// Puts the blob in its place once the disk has it, or returns false if it does not match its checksum.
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

}  // namespace planish::io
