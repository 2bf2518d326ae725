#include "base/temporary_folder.h"

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "base/file.h"

namespace planish {

std::string temporary_root() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen && *chosen ? chosen : "/tmp";
}

TemporaryFolder::TemporaryFolder() {
  const std::string parent = temporary_root();
  path_ = parent + "/planish-XXXXXX";
  if (!mkdtemp(path_.data())) throw FileError(parent, "create a temporary folder (TMPDIR chooses where)", errno);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryFolder::write(std::string_view name, std::string_view contents) const {
  AtomicFile file(path(name));
  file.write(contents);
  file.commit();
  return path(name);
}

}  // namespace planish
