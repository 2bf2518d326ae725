#pragma once

#include <sha2.h>

#include <filesystem>
#include <string>

#include "base/descriptor.h"

namespace planish::io {

/// True for an ETag that is a checksum: the SHA-256 of a large file, or the Git object name of a small one. A
/// mirror may use other tags, which prove nothing.
bool is_checksum(std::string_view etag);
/// Reads the whole file, and compares it with an ETag that is a checksum.
bool has_contents(const std::string& path, const std::string& etag);
/// Waits until the disk has a file, or the names in a folder.
void make_durable(const std::string& path);

/// A blob that is being downloaded, in a file beside its final place. Only one with a checksum is ever resumed.
class PartialBlob {
 public:
  /// If the caller holds the blob's lock, this resumes an earlier process's download, and leaves its own for a later
  /// one.
  PartialBlob(std::filesystem::path blob, bool is_locked);
  PartialBlob(const PartialBlob&) = delete;
  PartialBlob& operator=(const PartialBlob&) = delete;
  ~PartialBlob();

  bool has_checksum() const;
  std::uint64_t size() const { return size_; }
  void append(std::string_view piece);
  void clear();
  /// Syncs the blob and renames it into place. Returns false if it does not match its checksum.
  bool commit();

 private:
  void count(std::string_view piece);
  bool matches() const;

  std::filesystem::path blob_;
  std::string etag_;
  bool is_resumable_;
  std::string path_;
  FileDescriptor file_;
  std::uint64_t size_ = 0;
  SHA2_CTX sha256_{};
};

}  // namespace planish::io
