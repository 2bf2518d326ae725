#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace planish {

/// What the file system says of a file: enough to tell it from other files, and from its own earlier contents.
struct FileStamp {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t size = 0;
  std::int64_t modified_ns = 0;
  std::int64_t changed_ns = 0;  ///< The ctime, which no program can set back.
  std::uint32_t links = 0;
  std::uint32_t mode = 0;

  /// Both ask the server of a network file system, not the local cache. On failure `errno` says why.
  static std::optional<FileStamp> of(int descriptor);
  static std::optional<FileStamp> of(const std::string& path);

  bool is_same_file(const FileStamp& other) const { return device == other.device && inode == other.inode; }
  bool is_same_version(const FileStamp& other) const {
    return is_same_file(other) && size == other.size && modified_ns == other.modified_ns;
  }

  /// File times advance in ticks. This waits until the tick of the last change is over, a few milliseconds at most on
  /// most file systems, so that any later write gives another stamp.
  void wait_until_distinct() const;
};

}  // namespace planish
