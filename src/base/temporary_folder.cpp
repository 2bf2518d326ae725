#include "base/temporary_folder.h"

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "base/environment.h"
#include "base/file.h"

namespace planish {

std::string temporary_root() { return environment("TMPDIR", "/tmp"); }

TemporaryFolder::TemporaryFolder() {
  const std::string parent = temporary_root();
  path_ = parent + "/planish-XXXXXX";
  if (!mkdtemp(path_.data())) throw FileError(parent, "create a temporary folder (TMPDIR chooses where)", errno);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace planish
