#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace planish::fuzz {

/// The files of a model's folder, from one input. Each follows a line such as "=== config.json".
class PackedFolder {
 public:
  explicit PackedFolder(std::string_view input);
  PackedFolder(const PackedFolder&) = delete;
  PackedFolder& operator=(const PackedFolder&) = delete;
  ~PackedFolder();

  bool empty() const { return files_.empty(); }
  /// Of that file, or with no name of the folder.
  static std::string path(std::string_view name = {});

 private:
  std::vector<std::string> files_;
};

}  // namespace planish::fuzz
