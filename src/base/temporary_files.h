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
  /// The sticky bit, which means nothing else on a file. Readers know by it that an unnamed file is one of these.
  static constexpr unsigned kModeMark = 01000;

  TemporaryFiles();

  /// The path of the file that is known by `name`. Write each only once.
  std::string path(const std::string& name);
  /// Returns the file's path.
  std::string write(const std::string& name, std::string_view contents);
  /// For code that cannot survive a failed write. `produce` runs on a new thread, under the caller's ForkDelay, and
  /// what it writes to the pipe becomes the file. Throws FileError afterwards if that did not fit. Returns its path.
  std::string receive(const std::string& name, const std::function<void(const std::string& pipe)>& produce);
  /// Gives back the space and the descriptors of all files but those at `paths`.
  void keep_only(const std::set<std::string>& paths);

 private:
  /// Its end for reading, and its path.
  std::pair<Descriptor, std::string> make_pipe();
  std::string path_of(const Descriptor& file) const { return descriptors_ + "/" + std::to_string(file.get()); }

  std::string descriptors_;  ///< This process's folder of them, by a name that other processes can use too.
  std::map<std::string, Descriptor> unnamed_;
  std::optional<TemporaryFolder> folder_;
};

}  // namespace planish
