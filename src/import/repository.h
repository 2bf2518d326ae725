#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace planish::importer {

inline constexpr std::string_view kHubPrefix = "hf:";

/// Finds a file of a repository by its name, and gives its local path. On the hub, all files come from one commit.
using Repository = std::function<std::optional<std::string>(const std::string& file)>;

/// `source` is a folder, or "hf:OWNER/NAME[@REVISION]".
Repository open_repository(const std::string& source);

/// A file that the user named, and the repository or the folder around it.
struct NamedFile {
  std::string path;  ///< On this machine.
  Repository repository;
  std::vector<std::string> folders;  ///< Where the repository may keep the file's settings, the nearest first.
};

/// `source` is a path, or "hf:OWNER/NAME[@REVISION][/FILE]", which is downloaded. Gives nothing if it names a folder or
/// a whole repository.
std::optional<NamedFile> open_named_file(const std::string& source);

/// The `folders` of a repository's file: its own, and each above it.
std::vector<std::string> folders_around(const std::string& file);

}  // namespace planish::importer
