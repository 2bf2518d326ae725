#include "import/model_source.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>

#include "base/error.h"
#include "import/models/importers.h"
#include "import/picture_settings.h"
#include "import/timm.h"
#include "io/hub/hub.h"
#include "io/hub/hub_parts.h"
#include "io/tensors/containers.h"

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

/// True if a file may be taken as absent when the hub is out of reach and the cache knows nothing of it: for files that
/// are one of several forms of the same thing, since a complete model can lack them, but not for settings.
/// transformers looks for an adapter only where peft is installed, so most caches know nothing of that file either.
bool may_be_left_out_of_a_cache(const std::string& file) {
  constexpr auto kEndings = std::to_array<std::string_view>(
      {".onnx", ".safetensors", ".bin", ".index.json", "/tokenizer.json", "/tokenizer.model", "/merges.txt",
       "/config.json", "/adapter_config.json", "/chat_template.jinja", "/added_tokens.json", "/special_tokens_map.json",
       "/processor_config.json", "/quantize_config.json", "/quant_config.json"});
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

/// The folder of a repository's file, and each above it.
std::vector<std::string> folders_around(const std::string& file) {
  std::vector<std::string> folders{""};
  for (std::size_t slash = 0; (slash = file.find('/', slash + 1)) != std::string::npos;)
    folders.insert(folders.begin(), file.substr(0, slash + 1));
  return folders;
}

ModelKind kind_of_file(const std::string& path) {
  // ELF, 64-bit Mach-O, and an archive of either.
  constexpr auto kMachineCode = std::to_array<std::string_view>({"\177ELF", "\xcf\xfa\xed\xfe", "!<arch>\n"});
  std::error_code absent;
  // A pipe can be read only once, so its reader must be the one to look at it.
  if (!std::filesystem::is_regular_file(path, absent)) return ModelKind::onnx;
  const std::string start(io::as_text(io::first_bytes(path, 8).bytes()));
  if (std::ranges::any_of(kMachineCode, [&](std::string_view magic) { return start.starts_with(magic); }))
    return ModelKind::library;
  if (io::looks_like_gguf(io::as_bytes(start))) return ModelKind::gguf;
  return io::looks_like_ggml(io::as_bytes(start)) ? ModelKind::legacy_ggml : ModelKind::onnx;
}

ModelSource model_on_hub(const std::string& name, const HubName& hub) {
  const std::string path = hub.repository->fetch(hub.file);
  io::fetch_parts_from_hub(*hub.repository, hub.file, path);
  const ModelKind kind = kind_of_file(path);
  // Opening a library runs its code, which nobody expects of a download that is named like a data file.
  if (kind == ModelKind::library && !name.ends_with(".so"))
    throw UserError("{}: this is machine code, which is taken from the hub only under a name that ends in .so", name);
  return {name, kind, path, files_of(hub.repository), folders_around(hub.file)};
}

ModelSource model_in_file(const std::string& path) {
  std::error_code absent;
  const std::filesystem::path folder = std::filesystem::absolute(path, absent).lexically_normal().parent_path();
  // The folder above is searched only from one named onnx, where repositories keep their exports. What lies above any
  // other folder may belong to another model.
  if (folder.filename() == "onnx")
    return {path, kind_of_file(path), path, files_in(folder.parent_path()), {"onnx/", ""}};
  return {path, kind_of_file(path), path, files_in(folder)};
}

ModelSource model_in_repository(const std::string& name, const Repository& repository, const ModelHints& hints) {
  if (hints.is_language_model) return {name, ModelKind::hugging_face, {}, repository};
  const std::optional<std::string> config = repository("config.json");
  const bool has_language_model = config && models::describes_known_model(*config);
  if (!has_language_model && std::ranges::count(zoo::names(), read_settings(config).string("architecture", "")) > 0 &&
      (hints.brings_weights || repository("model.safetensors")))
    return {name, ModelKind::timm, {}, repository};
  for (const std::string file : {"model.onnx", "onnx/model.onnx"}) {
    if (const std::optional<std::string> path = repository(file))
      return {name, ModelKind::onnx, *path, repository, folders_around(file)};
  }
  const bool has_adapter = !config && repository("adapter_config.json");
  return {name, has_language_model || has_adapter ? ModelKind::hugging_face : ModelKind::unknown, {}, repository};
}

}  // namespace

ModelSource find_model(const std::string& name, const ModelHints& hints) {
  if (name.starts_with(kZooPrefix)) return {name, ModelKind::zoo};
  if (name.starts_with(kHubPrefix)) {
    const HubName hub = parse_hub_name(name);
    return hub.file.empty() ? model_in_repository(name, files_of(hub.repository), hints) : model_on_hub(name, hub);
  }
  std::error_code absent;
  return std::filesystem::is_directory(name, absent) ? model_in_repository(name, files_in(name), hints)
                                                     : model_in_file(name);
}

}  // namespace planish::importer
