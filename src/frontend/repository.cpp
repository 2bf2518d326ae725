#include "frontend/repository.h"

#include <filesystem>

#include "formats/hub.h"
#include "formats/hub_parts.h"

namespace planish::frontend {

std::pair<std::string, std::string> split_hub_name(const std::string& source) {
  const std::string name = source.substr(kHubPrefix.size());
  const std::size_t first = name.find('/');
  const std::size_t second = first == std::string::npos ? first : name.find('/', first + 1);
  return {name.substr(0, second), second == std::string::npos ? "" : name.substr(second + 1)};
}

Repository open_repository(const std::string& source) {
  return [=](const std::string& file) -> std::optional<std::string> {
    if (!source.starts_with(kHubPrefix)) {
      const std::string path = source + "/" + file;
      return std::filesystem::exists(path) ? std::optional(path) : std::nullopt;
    }
    const std::string repository = split_hub_name(source).first;
    const std::optional<std::string> path = formats::find_on_hub(repository, file);
    if (path) formats::fetch_parts_from_hub(repository, file, *path);
    return path;
  };
}

}  // namespace planish::frontend
