#include "import/repository.h"

#include <algorithm>
#include <filesystem>
#include <memory>

#include "io/hub/hub.h"
#include "io/hub/hub_parts.h"

namespace planish::importer {
namespace {

using io::HubRepository;

struct HubName {
  std::shared_ptr<HubRepository> repository;
  std::string file;  ///< Empty for the whole repository.
};

/// As in the hub's own addresses, a slash in a revision is written %2F, except in refs/pr/N and refs/convert/NAME.
HubName parse_hub_name(const std::string& source) {
  const std::string name = source.substr(kHubPrefix.size());
  const auto slash_from = [&](std::size_t start) { return std::min(name.find('/', start), name.size()); };
  std::size_t end = slash_from(slash_from(0) + 1);
  const std::size_t at = std::min(name.find('@'), end);
  for (const std::string_view start : {"@refs/pr/", "@refs/convert/"}) {
    if (name.substr(at).starts_with(start)) end = slash_from(at + start.size());
  }
  std::string revision = at == end ? "main" : name.substr(at + 1, end - at - 1);
  for (const std::string_view slash : {"%2F", "%2f"}) {
    for (std::size_t i = 0; (i = revision.find(slash)) != std::string::npos;) revision.replace(i, slash.size(), "/");
  }
  return {std::make_shared<HubRepository>(name.substr(0, at), revision), name.substr(std::min(end + 1, name.size()))};
}

/// Whether a file may be taken as absent when the hub is out of reach and the cache knows nothing of it. That is so for
/// files that are one of several forms of the same thing, since a complete model can lack them, but not for settings.
/// transformers looks for an adapter only where peft is installed, so most caches know nothing of that file either.
bool may_be_left_out_of_a_cache(const std::string& file) {
  constexpr auto kEndings = std::to_array<std::string_view>(
      {".onnx", ".safetensors", ".bin", ".index.json", "/tokenizer.json", "/tokenizer.model", "/merges.txt",
       "/config.json", "/adapter_config.json", "/chat_template.jinja", "/added_tokens.json", "/special_tokens_map.json",
       "/processor_config.json"});
  return std::ranges::any_of(kEndings, [&](std::string_view ending) { return ("/" + file).ends_with(ending); });
}

Repository files_of(const std::shared_ptr<HubRepository>& hub) {
  return [hub](const std::string& file) {
    using enum HubRepository::IfUnknown;
    const std::optional<std::string> path = hub->find(file, may_be_left_out_of_a_cache(file) ? pass_over : fail);
    if (path) io::fetch_parts_from_hub(*hub, file, *path);
    return path;
  };
}

Repository files_in(const std::filesystem::path& folder) {
  return [folder](const std::string& file) {
    const std::string path = folder.string() + "/" + file;
    std::error_code out_of_reach;
    // A dangling link counts as a file, so that its reader reports it.
    return std::filesystem::exists(std::filesystem::symlink_status(path, out_of_reach)) ? std::optional(path)
                                                                                        : std::nullopt;
  };
}

}  // namespace

Repository open_repository(const std::string& source) {
  return source.starts_with(kHubPrefix) ? files_of(parse_hub_name(source).repository) : files_in(source);
}

std::optional<NamedFile> open_named_file(const std::string& source) {
  if (source.starts_with(kHubPrefix)) {
    const auto [hub, file] = parse_hub_name(source);
    if (file.empty()) return std::nullopt;
    const std::string path = hub->fetch(file);
    io::fetch_parts_from_hub(*hub, file, path);
    return NamedFile{path, files_of(hub), folders_around(file)};
  }
  std::error_code absent;
  if (std::filesystem::is_directory(source, absent)) return std::nullopt;
  const std::filesystem::path folder = std::filesystem::absolute(source, absent).lexically_normal().parent_path();
  // The folder above is searched only from one named onnx, where repositories keep their exports. What lies above any
  // other folder may belong to another model.
  if (folder.filename() == "onnx") return NamedFile{source, files_in(folder.parent_path()), {"onnx/", ""}};
  return NamedFile{source, files_in(folder), {""}};
}

std::vector<std::string> folders_around(const std::string& file) {
  std::vector<std::string> folders{""};
  for (std::size_t slash = 0; (slash = file.find('/', slash + 1)) != std::string::npos;)
    folders.insert(folders.begin(), file.substr(0, slash + 1));
  return folders;
}

}  // namespace planish::importer
