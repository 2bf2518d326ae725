#pragma once

#include <string>
#include <string_view>

namespace planish {

/// $TMPDIR, or /tmp.
std::string temporary_root();

/// A private folder under $TMPDIR, removed with its contents when this is destroyed.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string path(std::string_view name) const { return path_ + "/" + std::string(name); }

 private:
  std::string path_;
};

}  // namespace planish
