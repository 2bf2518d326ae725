#pragma once

#include <csignal>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/buffer.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "base/file_stamp.h"

namespace planish {

/// The system refused an operation on a file: "PATH: cannot open: No such file or directory".
class FileError : public UserError {
 public:
  FileError(std::string_view path, std::string_view action, int error_number);
  /// The file is no longer as it was opened.
  static FileError changed(std::string_view path);

  std::string path() const { return {what(), path_size_}; }
  /// The message without the path.
  const char* reason() const { return what() + path_size_ + 2; }

 private:
  FileError(std::string_view path, std::string_view reason);

  std::size_t path_size_;
};

/// `path` and `action` are for the error.
void write_all(int descriptor, std::span<const std::byte> bytes, std::string_view path,
               std::string_view action = "write");

void read_all(int descriptor, std::uint64_t offset, std::span<std::byte> out, std::string_view path);

/// Unlike std::filesystem::canonical, this also follows a link whose target does not exist yet.
std::string follow_links(const std::string& path);

/// Blocks Ctrl-C and the other termination signals in this thread while it lives. Another thread may still take them.
class HeldSignals {
 public:
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals();

 private:
  sigset_t before_{};
};

/// An open file, pipe or device, for reading. All that is read from a file comes from the version that was opened.
class InputFile {
 public:
  /// Up to this size, a copy on the heap costs less than a mapping that must be watched.
  static constexpr std::uint64_t kSmallBytes = std::uint64_t{1} << 20;

  explicit InputFile(std::string path);

  const std::string& path() const { return path_; }
  const FileStamp& stamp() const { return stamp_; }
  /// Returns whether this is one of our TemporaryFiles, which nothing else writes to.
  bool is_scratch() const;
  /// Returns whether `size`, `map` and `read_at` apply. Other files can only be drained.
  bool is_seekable() const { return size() > 0; }
  std::uint64_t size() const;
  /// Maps the whole file. The buffer outlives this object and never changes (see kept_file.h). It is empty if that
  /// promise would take a copy of a large file, which the caller can avoid with `read_at`.
  Buffer map() const;
  /// As `map`, but makes the copy if it must, and drains a pipe.
  Buffer contents() const;
  /// Throws FileError if the file has changed.
  void read_at(std::uint64_t offset, std::span<std::byte> out) const;
  /// Reads to the end.
  Buffer drain() const;

 private:
  std::string path_;
  FileDescriptor descriptor_;
  FileStamp stamp_;
};

/// Opens an input, notes it in the InputLog, and returns contents that keep their values whatever happens to the file.
Buffer map_file(const std::string& path);

/// A file that appears whole at `commit`, or not at all.
///
/// Until then it has no name where the file system allows that, so even a killed process leaves nothing behind.
/// Whoever has the old file open or mapped keeps its contents. A replaced file keeps its permissions, a symbolic link
/// is followed, and a pipe or device is written directly. See OutputFile for those that the user asked for.
class AtomicFile {
 public:
  enum class Durability : std::uint8_t {
    synced,    ///< A loss of power leaves the old file or the new one.
    unsynced,  ///< For scratch files, and those that are checked before use.
  };

  explicit AtomicFile(std::string path, Durability durability = Durability::synced);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  /// Optional: says about how much will be written. That is faster, and finds a full disk at once.
  void reserve(std::uint64_t size);
  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  /// Puts all that was written on the disk, so that a full one shows now rather than at `commit`.
  void flush();
  void commit();

  /// Returns whether `path` is a temporary name, such as an uncommitted file has where it cannot be nameless.
  static bool is_unfinished(const std::string& path);

 private:
  void write_pending();
  void write_through(std::span<const std::byte> bytes);

  std::string path_;
  std::string target_;     ///< `path_` with links resolved. Empty for a pipe or device.
  std::string temporary_;  ///< The unfinished file's name, while it has one.
  std::string pending_;
  int descriptor_ = -1;
  std::uint64_t size_ = 0;
  std::uint64_t flushed_size_ = UINT64_MAX;
  bool syncs_ = false;
  bool reserved_ = false;
};

/// Makes the renames and removals in the folder that holds `path` survive a loss of power.
void sync_folder_of(const std::string& path);

}  // namespace planish
