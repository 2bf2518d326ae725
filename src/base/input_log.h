// Which files a piece of work has read, so that it writes over none of them and never mixes two versions.
#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "base/usage.h"

namespace planish {

/// An output would replace a file that must stay.
class OverwriteError : public UsageError {
 public:
  using UsageError::UsageError;
};

struct OpenedFile {
  std::string path;  ///< Absolute.
  FileStamp stamp;
};

/// Records, while it lives, each file that this thread opens as an input or claims as an output. If one file turns out
/// to be both, the second use throws OverwriteError. Logs nest, and an outer log also sees what happens in an inner
/// one.
class InputLog {
 public:
  enum class Purpose : std::uint8_t { protection, identity };

  explicit InputLog(Purpose purpose = Purpose::protection);
  /// Goes on from the `files` of an earlier log.
  explicit InputLog(std::vector<OpenedFile> earlier);
  InputLog(const InputLog&) = delete;
  InputLog& operator=(const InputLog&) = delete;
  ~InputLog();

  const std::vector<OpenedFile>& files() const { return record_.inputs; }
  /// Throws FileError unless all the files are still as they were opened, and so are parts of one version of a model.
  void require_one_version() const;
  /// For Purpose::identity: a text that differs whenever the contents that were read do. Empty if one was a pipe.
  std::string identity() const;

  /// Called by `map_file` and `io::Source::open`, before they read.
  static void note(const InputFile& file);
  /// Says that `path` will be read, for an input that is not opened until late.
  static void foresee(const std::string& path);
  /// Says that `path` will be written. Calling this early refuses a mistake before the work is done.
  static void claim(const std::string& path);
  static bool has_input(const std::string& path);

 private:
  struct Record {
    Purpose purpose = Purpose::protection;
    std::vector<OpenedFile> inputs;
    std::vector<OpenedFile> outputs;  ///< The outputs that exist already, with their paths as they were given.
    bool has_pipe = false;
    Record* outer = nullptr;
  };
  static thread_local Record* innermost_;

  mutable Record record_;  ///< Grows even in a const log.
};

/// A file for the user, as opposed to one in a cache: an AtomicFile that is claimed first.
class OutputFile : public AtomicFile {
 public:
  explicit OutputFile(const std::string& path);
};

/// Returns whether writing to one path would replace the other, by any spelling or link. Neither need exist.
bool name_one_file(const std::string& a, const std::string& b);

}  // namespace planish
