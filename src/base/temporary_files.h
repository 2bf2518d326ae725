#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "base/descriptor.h"
#include "base/temporary_folder.h"

namespace planish {

/// Files on the disk of $TMPDIR that last as long as this object. For one thread at a time.
///
/// Where the system allows it they are in no folder, and their paths lead through /proc, so even a killed process
/// leaves nothing behind. Elsewhere they are in a TemporaryFolder.
class TemporaryFiles {
 public:
  /// The sticky bit, which has no other meaning on a file, marks an unnamed file as one of these for its readers.
  static constexpr unsigned kModeMark = 01000;

  TemporaryFiles();

  /// The path of the file that is known by `name`. Write each only once.
  std::string path(const std::string& name);
  /// Returns the file's path.
  std::string write(const std::string& name, std::string_view contents);
  /// Makes a file from the output of code that cannot survive a failed write, such as lld. `produce` runs on a new
  /// thread, under the caller's ForkDelay, and writes to a pipe. Returns the file's path, or throws FileError if the
  /// disk is full.
  std::string receive(const std::string& name, const std::function<void(const std::string& pipe)>& produce);
  /// Gives back the space and the descriptors of all files but those at `paths`.
  void keep_only(const std::set<std::string>& paths);

 private:
  /// Returns the reading end of a new pipe, and the path at which to open it for writing.
  std::pair<FileDescriptor, std::string> make_pipe();
  std::string path_of(const FileDescriptor& file) const { return descriptors_ + "/" + std::to_string(file.get()); }

  std::string descriptors_;  ///< This process's /proc folder of descriptors, by a path that works in others too.
  std::map<std::string, FileDescriptor> unnamed_;
  std::optional<TemporaryFolder> folder_;
};

}  // namespace planish
