#pragma once

#include <csignal>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/buffer.h"
#include "base/error.h"

namespace planish {

/// The system refused an operation on a file: "PATH: cannot open: No such file or directory".
class FileError : public UserError {
 public:
  FileError(std::string_view path, std::string_view action, int error_number);
  std::string path() const { return {what(), path_size_}; }
  /// The message without the path.
  const char* reason() const { return what() + path_size_ + 2; }

 private:
  std::size_t path_size_;
};

/// `path` and `action` are for the error.
void write_all(int descriptor, std::span<const std::byte> bytes, std::string_view path,
               std::string_view action = "write");

/// While it lives, Ctrl-C and the other requests to end wait, unless another thread takes them.
class HeldSignals {
 public:
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals();

 private:
  sigset_t before_{};
};

/// An open file, pipe or device, for reading.
class InputFile {
 public:
  explicit InputFile(std::string path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  /// Whether `size`, `map` and `read_at` apply. Other files can only be drained.
  bool is_seekable() const { return size_ > 0; }
  std::uint64_t size() const { return size_; }
  /// Outlives this object. Empty if the file system cannot map.
  Buffer map() const;
  void read_at(std::uint64_t offset, std::span<std::byte> out) const;
  /// Reads to the end.
  Buffer drain() const;

 private:
  std::string path_;
  int descriptor_;
  std::uint64_t size_ = 0;
};

/// The whole file: mapped, or read if it is a pipe or cannot be mapped.
Buffer map_file(const std::string& path);

/// A file that appears whole at `commit`, or not at all.
///
/// Until then it has no name where the file system allows that, so even a killed process leaves nothing behind.
/// Whoever has the old file open or mapped keeps its contents. A replaced file keeps its permissions, a symbolic link
/// is followed, and a pipe or device is written directly.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  /// Optional: says about how much will be written. That is faster, and finds a full disk at once.
  void reserve(std::uint64_t size);
  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  /// Hands over what `write` has held back, so that a full disk shows now rather than at `commit`.
  void flush();
  void commit();

  /// Whether `path` is named as the file is before `commit`, where it needs a name.
  static bool is_unfinished(const std::string& path);

 private:
  void write_through(std::span<const std::byte> bytes);

  std::string path_;
  std::string target_;     ///< `path_` with links resolved. Empty for a pipe or device.
  std::string temporary_;  ///< The unfinished file's name, while it has one.
  std::string pending_;
  int descriptor_ = -1;
  bool replaces_ = false;
  bool reserved_ = false;
};

}  // namespace planish
