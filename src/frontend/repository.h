#pragma once

#include <functional>
#include <optional>
#include <string>

namespace planish::frontend {

inline constexpr std::string_view kHubPrefix = "hf:";

/// Gives the local path of a repository's file, if it has one of that name.
using Repository = std::function<std::optional<std::string>(const std::string& file)>;

/// Splits "hf:OWNER/NAME[/FILE]" into the repository and the file, which may be empty.
std::pair<std::string, std::string> split_hub_name(const std::string& source);

/// `source` is a folder, or "hf:OWNER/NAME".
Repository open_repository(const std::string& source);

}  // namespace planish::frontend
